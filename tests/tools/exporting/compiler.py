"""Compiling C with the machine's compiler, which may not warn."""

import shutil
import subprocess

import pytest

WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Wshadow", "-Werror"]


def build(output, *arguments, compiler="cc", standard="c99"):
    if shutil.which(compiler) is None:
        pytest.skip(f"This machine has no compiler named {compiler}")
    command = [compiler, f"-std={standard}", *WARNINGS, *map(str, arguments), "-o", output, "-lm"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]
    return output


def run(program, given=b""):
    result = subprocess.run([program], input=given, capture_output=True)
    assert (result.returncode, result.stderr.decode()) == (0, "")
    return result.stdout
