import pytest

from surefoot.core.redaction import HIDDEN, redacted, redacted_command


@pytest.mark.parametrize(
    "data",
    [
        {"token": "hunter2"},
        {"kwargs": {"DB_PASSWORD": "hunter2"}},
        {"wrappers": [{"apiKey": "hunter2"}]},
        {"headers": {"Authorization": "Bearer hunter2"}},
        {"credentials": {"user": "me", "word": "hunter2"}},
        {"url": "https://me:hunter2@localhost/plant"},
        {"url": "https://localhost/plant?access_token=hunter2"},
        {"connection": "Server=localhost;Pwd=hunter2"},
        ["--set", "env.kwargs.password=hunter2"],
        ["--set", 'env.kwargs={"secret": "hunter2"}'],
        ["--api-key", "hunter2"],
    ],
)
def test_a_secret_is_hidden(data):
    assert "hunter2" not in str(redacted(data)) and HIDDEN in str(redacted(data))


def test_other_settings_stay():
    data = {"max_tokens": 5, "key": "cost", "bypass": 1, "token": None, "id": "my.auth:Env"}
    assert redacted(data) == data


def test_a_command_hides_what_became_a_secret_setting():
    settings = {"env": {"kwargs": {"password": 123456}}}
    assert redacted_command(["123456", "--steps", "9"], settings) == [HIDDEN, "--steps", "9"]
