import pytest

from priorfit.errors import PriorfitError


@pytest.fixture(scope="session")
def contents():
    """A table as a model would see it: numbers or labels by column, None where missing."""

    def column(table, name):
        if table.kind(name) == "number":
            return [None if value != value else value for value in table.numbers(name).tolist()]
        levels, codes = table.labels(name)
        return [None if code < 0 else levels[code] for code in codes]

    return lambda table: {name: column(table, name) for name in table.names}


@pytest.fixture(scope="session")
def refusal(contents):
    """The error that making a table, or reading all of its columns, raises."""

    def refuse(make, *arguments, **keywords):
        with pytest.raises(PriorfitError) as caught:
            contents(make(*arguments, **keywords))
        return caught.value

    return refuse
