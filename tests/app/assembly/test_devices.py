import pytest

from tapewright.assembly.network import devices


@pytest.mark.parametrize(
    ("flags", "environment", "expected"),
    [
        ("avx512f avx512_bf16", {}, True),
        ("avx512f amx_bf16", {"ONEDNN_MAX_CPU_ISA": "avx512_core_amx"}, True),
        ("avx2 avx512f", {}, False),
        ("avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}, False),
        ("avx512_bf16", {"DNNL_MAX_CPU_ISA": "AVX2"}, False),
        ("avx512_bf16", {"TF_ENABLE_ONEDNN_OPTS": "0"}, False),
    ],
)
def test_bfloat16_needs_the_instructions_and_leave_to_use_them(flags, environment, expected, tmp_path, monkeypatch):
    (info := tmp_path / "cpuinfo").write_text(f"flags : fpu {flags} arat\n")
    monkeypatch.setattr(devices, "CPU_INFO", info)
    for name in ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "TF_ENABLE_ONEDNN_OPTS"):
        monkeypatch.setenv(name, environment.get(name, ""))
    assert devices.cpu_has_bfloat16() == expected
