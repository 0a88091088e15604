import pandas as pd
import pytest

from speechrepro.core.outputs import write_table
from speechrepro.report.published import read_published
from speechrepro.report.results import Results
from speechrepro.report.verdicts import check, write_verdicts
from speechrepro.studies import papers

GROUPED = ["group", "item", "value"]
HEADERS = {
    "speechglue_departures": "task system setting used paper",
    "retrieval_departures": "corpus stage setting used paper",
    "retrieval_contrasts": "corpus contrast attributes value ci_low ci_high note",
}


class Run:
    """Tables that equal the published ones, to edit and then judge."""

    def __init__(self, folder, published):
        self.folder, self.published = folder, sorted(published.glob("*.csv"))
        read = {file.stem: pd.read_csv(file, dtype={"attributes": "str"}) for file in self.published}
        chance = read["speechglue"].query("system == 'chance'").assign(kind="chance", headline=True, examples=500)
        self.tables = {
            "retrieval": read["retrieval"].assign(note=""),
            "relations": read["relations"].assign(ci_low=None, ci_high=None),
            "speechglue": chance.assign(sd=None, seeds=1, ci_low=chance["value"] - 3, ci_high=chance["value"] + 3),
            "speechglue_provenance": pd.DataFrame({"item": ["synthetic"], "value": ["false"]}),
            "retrieval_provenance": pd.DataFrame({"item": ["synthetic"], "value": ["false"]}),
            "provenance": pd.DataFrame([["workflow", "config", "{speechglue: {}, retrieval: {}}"]], columns=GROUPED),
        } | {name: pd.DataFrame(columns=header.split()) for name, header in HEADERS.items()}

    def add(self, table, *rows):
        new = [row if isinstance(row, dict) else dict(zip(self.tables[table], row, strict=True)) for row in rows]
        self.tables[table] = pd.DataFrame([*self.tables[table].to_dict("records"), *new])

    def move(self, table, query, by):
        (row,) = self.tables[table].query(query).index
        self.tables[table].loc[row, "value"] += by

    def judged(self):
        files = {name: self.folder / "tables" / f"{name}.csv" for name in [*self.tables, "comparison", "claims"]}
        for name, table in self.tables.items():
            write_table(table, files[name])
        write_verdicts(Results(files.values()), read_published(self.published, papers()), papers(), self.folder)
        return Results(files.values())

    def check(self):
        return check(self.judged(), papers())

    def figures(self):
        return self.judged()["comparison"].set_index("figure")


@pytest.fixture
def run(tmp_path, root):
    return Run(tmp_path, root / "config/published")
