"""A whole run in this process, and what is published of it if some of its jobs are taken to have failed."""

import random
from pathlib import Path

import pandas as pd

from speechrepro.core.failures import Failure
from speechrepro.core.jobs import walk
from speechrepro.report.failed import is_failed
from speechrepro.report.results import Results
from speechrepro.report.verdicts import answer, check
from speechrepro.studies import headlines, papers, plan_studies, plan_what_finished

ROOT = Path(__file__).parents[1]


class FailedRuns:
    def __init__(self, lab, study):
        self.lab, self.study, self.context = lab, study, lab.context()
        self.plans, report = plan_studies(self.context, ROOT)
        self.planned = {study: self.plans[study].tables} | report
        self.jobs = sorted(walk([self.planned[study]]), key=repr)
        self.whole = self._results(self.planned, page=False)

    def _results(self, parts, page):
        made = {name: job for name, job in parts.items() if page or name in (self.study, "report_compare")}
        self.folders = {name: self.lab.make(job, self.context.config) for name, job in made.items()}
        return Results(file for folder in self.folders.values() for file in folder.glob("tables/*.csv"))

    def named(self, *names):
        (*found,) = (job for job in self.jobs if repr(job) in names)
        assert len(found) == len(names), self.jobs
        return found

    def without(self, failed, page=False, cause="out of memory"):
        """The tables that are published. A job that waits for one of the `failed` never starts, and so never fails."""
        keys = {job.key for job in failed}

        def is_done(job):
            return not keys & {each.key for each in walk([job])}

        failures = {
            job.key: Failure(repr(job), cause, f"logs/{job.key}.log")
            for job in failed
            if all(map(is_done, job.upstream()))
        }
        self.parts = plan_what_finished(self.context, self.plans, failures, is_done)
        assert all(is_done(job) for job in self.parts.values())
        assert not {
            self.parts.get(name) and self.parts[name].key for name in (self.study, "report_compare", "report_page")
        } & {job.key for job in self.planned.values()}
        results = self._results(self.parts, page)
        assert sorted(results["failures"]["job"]) == sorted(each.job for each in failures.values())
        return results

    def text(self, name):
        return (self.folders["report_page"] / name).read_text("utf-8")

    def check_random_failures(self, keys, rounds, exempt=()):
        """`keys` has the key columns of each table. Each row of the whole run must be kept, or marked as failed."""
        generator = random.Random(0)
        (paper,) = (paper for paper in papers() if paper.name == self.study)
        keys = keys | {"claims": ["study", "claim"], "comparison": ["study", "figure"]}
        for _ in range(rounds):
            failed = generator.sample(self.jobs, generator.randint(1, 3))
            results = self.without(failed)
            assert check(results, papers()) == 2
            assert answer(results, paper).startswith(("Incomplete", "Failed"))
            assert "failed" in headlines(results)[-1]
            if results.ran(self.study):
                lost = [_lost_rows(self.whole[name], results[name], key, exempt) for name, key in keys.items()]
                assert any(lost), failed


def _lost_rows(whole, partial, key, exempt):
    failed = is_failed(partial) | (partial.get("verdict") == "failed")
    assert (
        partial.loc[failed].filter(["value", "ci_low", "regenerated", "wer", "weight", "effect"]).isna().all(axis=None)
    )
    whole_keys, lost = (pd.MultiIndex.from_frame(rows[key].astype(str)) for rows in (whole, partial[failed]))
    assert lost.isin(whole_keys).all()
    columns = [column for column in whole if column not in exempt]
    kept, all_rows = (_rows(rows[columns]) for rows in (partial[~failed], whole))
    assert set(kept) <= set(all_rows) and len(kept) == len(set(kept))
    assert set(_rows(whole.loc[~whole_keys.isin(lost), columns])) <= set(kept)
    return int(failed.sum())


def _rows(frame):
    return list(frame.astype(object).fillna("").itertuples(index=False, name=None))
