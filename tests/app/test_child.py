import signal
import subprocess
import sys

import pytest

PARENT = "import subprocess; from tapewright.runtime.child import child_command as c; subprocess.run(c('busy', 'hi'))"
BUSY = "import sys, time\nprint(__name__, *sys.argv[1:], flush=True)\ntime.sleep(60)\nprint('outlived it')"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_child_ends_with_its_parent(tmp_path, monkeypatch, how):
    (tmp_path / "busy.py").write_text(BUSY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True) as parent:
        assert parent.stdout.readline() == "__main__ hi\n"
        parent.send_signal(how)
        assert parent.stdout.read() == ""  # It ends when the child, which shares the pipe, has gone too.
