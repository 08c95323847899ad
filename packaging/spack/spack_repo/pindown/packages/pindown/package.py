"""For Spack 1.0 and later. In a checkout: spack dev-build pindown@0.3.0"""
import os

from spack.package import conflicts, depends_on, license, requires, variant, version  # type: ignore[import]
from spack_repo.builtin.build_systems.cmake import CMakePackage  # type: ignore[import]


class Pindown(CMakePackage):  # type: ignore[misc]
    """A registration cache for RDMA and MPI whose hits are never stale."""

    url = f"file://{os.getcwd()}/pindown-0.3.0.tar.gz"
    manual_download = True

    license("BSD-3-Clause")
    version("0.3.0")

    variant("verbs", default=True, description="The verbs backend and the pindown command")
    variant("uring", default=True, description="The io_uring backend")
    variant("ucx", default=True, when="+verbs", description="The plugin for UCX")
    variant("libfabric", default=True, when="+verbs", description="The plugin for libfabric")
    variant("pmix", default=True, when="+verbs", description="Ask PMIx how many ranks share a node")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.20:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("python@3.6:", type="build")
    depends_on("boost@1.66:", type="build")
    depends_on("capstone@4:5")
    depends_on("cli11@2.1:", type="build", when="+verbs")
    depends_on("nlohmann-json@3.6:", type="build", when="+verbs")
    depends_on("rdma-core@35:", when="+verbs")
    depends_on("liburing@2.2:", when="+uring")
    # The plugins need only these headers, and use whichever version a job loads.
    depends_on("libfabric@1.14:", type="build", when="+libfabric")
    depends_on("pmix", type="build", when="+pmix")
    # `pindown check` links UCX, to compare with its cache.
    depends_on("ucx@1.13:", when="+ucx")

    requires("platform=linux")
    conflicts("%gcc@:10", msg="pindown needs C++20")

    def cmake_args(self) -> "list[str]":
        return [self.define("BUILD_TESTING", False), self.define_from_variant("PINDOWN_VERBS", "verbs"),
                self.define_from_variant("PINDOWN_URING", "uring")]
