import pytest

from native.programs import RandomProgram, assert_agree


@pytest.mark.parametrize("seed", range(160))
def test_native_code_agrees_with_numpy(seed):
    program = RandomProgram(seed)
    assert_agree(program, *program.arrays)
