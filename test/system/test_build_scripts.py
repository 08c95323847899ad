"""Installing what the build needs, on systems and for users that this machine is not. Stand-ins play their tools."""
import re
import shutil

from common import PINDOWN, ROOT, Case

INSTALL = ROOT / "scripts/install-packages"
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


class InstallPackages(Case):
    def setUp(self):
        super().setUp()
        self.folder.chmod(0o777)
        self.script = shutil.copy(INSTALL, self.folder)
        self.tools = self.folder / "bin"
        self.tools.mkdir()
        for tool in ("grep", "env"):
            (self.tools / tool).symlink_to(shutil.which(tool))
        self.stand_in("id", "echo users")

    def stand_in(self, name, script):
        (self.tools / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.tools / name).chmod(0o755)

    def be_rhel(self, release, installed, unknown="none"):
        (self.folder / "installed").write_text("\n".join(installed) + "\n")
        (self.folder / "installed").chmod(0o666)
        self.stand_in("rpm", f'if [[ $1 == --eval ]]; then echo {release}; else grep -qxF "${{@: -1}}" installed; fi')
        self.stand_in("dnf", f'printf "%s\\n" "${{@:5}}" | grep -vx {unknown} >>installed')

    def install(self, *groups, status):
        user = NOBODY if self.folder.stat().st_uid == 0 else {}
        return self.call(self.script, *groups, status=status, env={"PATH": self.tools}, cwd=self.folder, **user)

    def test_dnf_installs_what_is_missing_through_sudo(self):
        self.be_rhel(9, ["make", "cmake"])
        self.stand_in("sudo", '[[ $1 == -nl ]] || exec "$@"')
        said = self.install("library", "plugins", status=0).stdout
        self.assertRegex(said, "^Installing: gcc-c.* rdma-core-devel .* ucx-devel")
        self.assertNotRegex(said, "make|toolset")
        self.assertEqual(self.install("library", "plugins", status=0).stdout, "")

    def test_rhel_8_gets_a_newer_compiler_and_hears_what_no_repository_has(self):
        self.be_rhel(8, [], unknown="cli11-devel")
        self.stand_in("id", "echo users wheel")
        self.stand_in("sudo", '[[ $1 != -nl ]] && exec "$@"')
        done = self.install("library", status=1)
        self.assertIn("gcc-toolset-12-gcc-c++", (self.folder / "installed").read_text())
        self.assertRegex(done.stderr, "dnf install cli11-devel\n.*EPEL")

    def test_user_without_root_is_told_what_to_ask_for_and_no_command_goes_to_sudo(self):
        self.be_rhel(9, ["ucx-devel"])
        for has_sudo in (False, True):
            if has_sudo:
                self.stand_in("sudo", "[[ $1 == -nl ]] || echo 'This incident will be reported.'; exit 1")
            done = self.install("plugins", status=1)
            self.assertEqual(done.stdout, "")
            self.assertIn("dnf install pmix-devel libfabric-devel\n", done.stderr)

    def test_other_systems_and_groups_are_named(self):
        self.assertIn("neither apt nor dnf", self.install("library", status=1).stderr)
        self.be_rhel(9, [])
        self.assertIn("no group of packages 'guest' for dnf", self.install("guest", status=2).stderr)


class Recipes(Case):
    def test_each_has_this_version(self):
        version = self.call(PINDOWN, "--version").stdout.split()[-1]
        for recipe in ("pindown.spec", "conda/recipe.yaml", "spack/spack_repo/pindown/packages/pindown/package.py"):
            text = (ROOT / "packaging" / recipe).read_text()
            found = re.findall(r"(?i)(?:version\W+|pindown[-@])(\d+\.\d+\.\d+)", text)
            self.assertEqual(set(found), {version}, recipe)
        self.assertIn(f"\n## {version}\n", (ROOT / "CHANGELOG.md").read_text())
