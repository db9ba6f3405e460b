import pytest

from deploy.generate import OUTPUTS


@pytest.mark.parametrize("directory", OUTPUTS, ids=lambda directory: directory.name)
def test_generated_files_are_current(directory):
    found = {str(path.relative_to(directory)): path.read_text("utf-8") for path in directory.rglob("*.yaml")}
    wanted = OUTPUTS[directory]()
    stale = sorted(name for name in found | wanted if found.get(name) != wanted.get(name))
    assert not stale, "run `make generate`"
