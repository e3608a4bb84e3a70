"""The installed gin_anvil package. Each case is a fresh interpreter, with stand-ins for NCCL's library and wheel."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import gin_anvil

HERE = Path(__file__).resolve().parent
COMMAND = str(Path(sys.executable).with_name("gin-anvil"))
ENABLE = "import gin_anvil; gin_anvil.enable()"
# The socket that each of NCCL's communicators has.
START = "import os, socket; s = socket.socket(socket.AF_UNIX); s.bind(f'\\0/tmp/nccl-socket-0-{os.getpid():x}'); "


class Package(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.scratch = Path(scratch.name)

    def execute(self, *command: str, **variables: str) -> subprocess.CompletedProcess[str]:
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(self.scratch), **variables}
        return subprocess.run(command, env=environment, cwd=self.scratch, capture_output=True, text=True, check=False)

    def output_of(self, *command: str, **variables: str) -> str:
        done = self.execute(*command, **variables)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return done.stdout

    def refusal_of(self, code: str, **variables: str) -> str:
        done = self.execute(sys.executable, "-c", code, **variables)
        self.assertIn("gin_anvil.Error: ", done.stderr)
        return done.stderr

    def install_nccl_wheel(self, version: str) -> None:
        folder = self.scratch / f"nvidia_nccl_cu13-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: nvidia-nccl-cu13\nVersion: {version}\n")

    def build_nccl(self) -> None:
        source = HERE.parents[1] / "integration" / "run" / "fake_nccl.c"
        self.output_of("cc", "-shared", "-fPIC", str(source), "-o", "libnccl.so.2")

    def code_that_loads_nccl(self) -> str:
        self.build_nccl()
        return "import ctypes; ctypes.CDLL('./libnccl.so.2'); "

    def test_enable_names_a_plugin_that_nccl_can_load(self) -> None:
        self.install_nccl_wheel("2.30.4")
        load = "import ctypes, os; ctypes.CDLL(os.environ['NCCL_GIN_PLUGIN']).ncclGinPlugin_v14"
        maps = self.output_of(sys.executable, "-c", f"{ENABLE}; {load}; print(open('/proc/self/maps').read())")
        self.assertIn(str(gin_anvil.plugin_path()), maps)
        self.assertNotIn("libnccl", maps)

    def test_jit_reaches_children_and_keeps_the_users_flags(self) -> None:
        code = "import gin_anvil, os; gin_anvil.enable(jit=True); gin_anvil.enable(jit=True); os.system('env')"
        mine = "-DTEXT='#1 \"a\"'"
        variables = self.output_of(sys.executable, "-c", code, NVCC_PREPEND_FLAGS=mine).splitlines()
        headers = gin_anvil.include_dir()
        self.assertIn(f"NVCC_PREPEND_FLAGS=-I{headers}/anvil/jit -I{headers} {mine}", variables)
        self.assertTrue((headers / "anvil" / "jit" / "nccl_device.h").is_file())

    def test_an_old_wheel_is_named_with_its_remedy(self) -> None:
        self.install_nccl_wheel("2.28.9")
        for message in self.refusal_of(ENABLE), self.execute(COMMAND, "run", "true").stderr:
            self.assertIn("NCCL 2.28.9 (the wheel nvidia-nccl-cu13) is too old", message)
            self.assertIn("pip install --no-deps 'nvidia-nccl-cu13>=2.30.4'", message)

    def test_the_loaded_library_counts_before_the_wheel(self) -> None:
        self.install_nccl_wheel("2.28.9")
        code = self.code_that_loads_nccl() + ENABLE
        self.output_of(sys.executable, "-c", code, FAKE_RELEASE="23007")
        self.assertRegex(self.refusal_of(code, FAKE_RELEASE="22707"), r"NCCL 2\.27\.7 \(.*libnccl\.so\.2\) is too old")

    def test_a_program_that_links_nccl_is_not_judged_by_the_wheel(self) -> None:
        self.install_nccl_wheel("2.28.9")
        self.build_nccl()
        (self.scratch / "p.c").write_text("int main(void) { return 0; }")
        self.output_of("cc", "p.c", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-L.", "-l:libnccl.so.2", "-o", "p")
        self.assertIn("native mode", self.output_of(COMMAND, "run", "--dry-run", "./p", FAKE_RELEASE="23203"))
        self.output_of(COMMAND, "run", "--", "./p", FAKE_RELEASE="23203")

    def test_a_late_call_is_refused_unless_the_plugin_is_loaded(self) -> None:
        self.assertIn("before torch.distributed.init_process_group()", self.refusal_of(START + ENABLE))
        load = f"import ctypes; ctypes.CDLL('{gin_anvil.plugin_path()}'); "
        self.output_of(sys.executable, "-c", load + START + ENABLE)

    def test_another_plugin_is_not_silently_kept(self) -> None:
        self.assertIn("NCCL_GIN_PLUGIN=ofi does not name gin-anvil", self.refusal_of(ENABLE, NCCL_GIN_PLUGIN="ofi"))

    def test_enable_only_warns_of_what_leaves_gin_anvil_the_plugin(self) -> None:
        code = f"{ENABLE}; import os; print(os.environ['NCCL_GIN_PLUGIN'])"
        for name, value in ("NCCL_RMA_PLUGIN", "none"), ("LD_PRELOAD", "missing.so"):
            done = self.execute(sys.executable, "-c", code, **{name: value})
            self.assertEqual(done.stdout, f"{gin_anvil.plugin_path()}\n")
            self.assertRegex(done.stderr, f"<string>:1: RuntimeWarning: .*{value}")

    def test_a_program_under_the_command_gets_the_usual_signals_and_the_shim(self) -> None:
        self.output_of(COMMAND, "run", "--one-gpu", "sh", "-c", "yes | grep -q y && grep -q one-gpu-shim /proc/$$/maps")

    def test_the_flags_build_a_program_that_runs(self) -> None:
        ring = str(HERE.parents[2] / "examples" / "cpu" / "ring.c")
        self.output_of("cc", *gin_anvil.compile_flags(), ring, *gin_anvil.link_flags(), "-o", "ring")
        self.assertIn('rank 0 received "greetings from rank 3"', self.output_of("./ring"))
        # The definitions too, which nvcc takes from the headers.
        self.output_of("cc", "-fsyntax-only", "-DANVIL_DEVICE_INLINE", *gin_anvil.nvcc_flags(), ring)
        for path in gin_anvil.bitcode_path("amdgcn"), gin_anvil.bitcode_path("nvptx"):
            self.assertEqual(path.read_bytes()[:2], b"BC")


if __name__ == "__main__":
    unittest.main()
