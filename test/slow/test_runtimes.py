"""As test_hooks, for languages whose compilers take long to install."""
from common import CONDA
from test_hooks import Traced


class Runtimes(Traced):
    def source(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def test_java(self):
        source = self.source("Heap.java", """class Heap { public static void main(String[] words) {
            for (int size = 1 << 16; size <= 1 << 28; size *= 2) { (new byte[size])[0] = 1; System.gc(); } } }""")
        for collector in ("G1", "Z"):
            with self.subTest(collector):
                self.assert_all_seen("java", f"-XX:+Use{collector}GC", source, doubt="writable code")

    def test_julia(self):
        self.assert_all_seen(CONDA / "julia/bin/julia", "-e", "for n in 10:25 sum(ones(1 << n)); GC.gc() end",
                             doubt=".*(code|io_uring)")

    def test_fortran(self):
        source = self.source("arrays.f90", """real, allocatable :: a(:)
            do n = 10, 26; allocate(a(2 ** n)); a = 1; print *, sum(a); deallocate(a); end do; end""")
        self.call("gfortran", source, "-o", self.folder / "arrays")
        self.assert_all_seen(self.folder / "arrays")

    def test_rust(self):
        source = self.source("vectors.rs", """fn main() { for n in 10..27 {
            std::thread::spawn(move || println!("{}", vec![1u8; 1 << n].len())).join().unwrap(); } }""")
        self.call("rustc", source, "-o", self.folder / "vectors")
        self.assert_all_seen(self.folder / "vectors")
