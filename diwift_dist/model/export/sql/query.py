"""Terms of SQL, and their layout as one SELECT statement: a chain of steps, each of which selects from the one before.

A term that is used more than once, or that nests deeply, becomes a column of a step. So it may be computed for every
row, and must not rely on a CASE outside itself to keep it from failing.

The user's names and levels appear only as quoted identifiers and quoted text, and never in comments.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from string import Formatter
from typing import Any

import numpy as np

from diwift_dist.errors import InputError

_NUMBER_TYPES = ", ".join(
    f"'{name}'"
    for name in (
        "integer", "real", "DOUBLE", "FLOAT",
        *(f"{sign}{size}" for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")),
    )
)  # fmt: skip


@dataclass(frozen=True)
class Dialect:
    """Each text is a template of SQL, in which {0} is a value."""

    engines: str
    most_columns: int  # of one SELECT
    step: str  # a query as a step that the engine will not substitute into the next, where the text would grow manifold
    double: str  # a literal, from its digits
    single: str  # a double rounded to float32's 24 bits
    character: str  # an ASCII control character, from its number
    find: str  # the position of {1} in {0}, or 0
    type_name: str
    text: str  # any cell as text
    date_text: str  # the same, with a date in ISO form whatever the session's settings
    is_number: str  # whether a cell's type is one of numbers
    number: str  # such a cell as a double, and NULL for any other; {1} is `is_number`
    advice: str = ""  # for the head of the query
    inner_product: str = ""  # of two lists, if the engine has them


PORTABLE = Dialect(
    engines="DuckDB, and SQLite 3.35 or later with its math functions",
    most_columns=2000,
    step="AS MATERIALIZED (\n{0}\n)",
    double="{0}",
    single="({0} * 536870913e0 - ({0} * 536870913e0 - {0}))",  # Veltkamp's splitting, since SQLite has no float32
    character="CASE typeof(1) WHEN 'integer' THEN CAST(x'{0:02X}' AS TEXT) ELSE printf('%c', {0}) END",
    find="instr({0}, {1})",
    type_name="lower(typeof({0}))",
    text="CAST({0} AS TEXT)",
    date_text="CAST({0} AS TEXT)",
    is_number=f"(typeof({{0}}) IN ({_NUMBER_TYPES}) OR typeof({{0}}) LIKE 'DECIMAL(%)')",
    number="CAST(CASE WHEN {1} THEN {0} END AS DOUBLE)",
)
DUCKDB = replace(
    PORTABLE,
    engines="DuckDB",
    single="CAST(CAST({0} AS FLOAT) AS DOUBLE)",
    character="chr({0})",
    inner_product="list_inner_product({0}, {1})",
)
POSTGRESQL = replace(
    PORTABLE,
    engines="PostgreSQL 12 or later, in a UTF-8 database",
    most_columns=1600,
    step="AS NOT MATERIALIZED (\n{0}\n  OFFSET 0\n)",
    double="{0}::float8",
    character="chr({0})",
    find="strpos({0}, {1})",
    type_name="pg_typeof({0})::text",
    text='({0}::text COLLATE "C")',
    date_text="""((to_jsonb({0}) #>> '{{}}') COLLATE "C")""",
    is_number="(pg_typeof({0}) = ANY ('{{int2,int4,int8,float4,float8,numeric}}'::regtype[]))",
    number="(CASE WHEN {1} AND length({0}::text) < 300 THEN {0}::text END)::float8",  # a longer one could overflow
    advice="Run SET jit = off first: compiling a query of this size takes far longer than running it.",
)
DIALECTS = {"sqlite": PORTABLE, "duckdb": DUCKDB, "postgresql": POSTGRESQL, "postgres": POSTGRESQL}


LARGEST = 1e308  # stands for infinity
_DEEPEST = 15  # brackets and CASEs within each other; SQLite's parser has a small stack
_WORTH_REPEATING = 80  # characters
_MOST_JOINS = 48  # in one step; SQLite allows 64 tables
_TERMS_IN_A_ROW = 32  # the engines limit the depth of an expression


class TooLarge(InputError):
    """A model that would make an impractical query."""


def identifier(name: str) -> str:
    return '"' + _printable(name).replace('"', '""') + '"'


def _printable(value: str) -> str:
    if "\0" in value:
        raise InputError(f"{value!r} holds a NUL character, which SQL cannot")
    return value


def total(terms: Sequence[str]) -> str:
    if len(terms) <= _TERMS_IN_A_ROW:
        return f"({' + '.join(terms)})"
    return total([total(terms[start : start + _TERMS_IN_A_ROW]) for start in range(0, len(terms), _TERMS_IN_A_ROW)])


@dataclass(frozen=True, eq=False)
class Term:
    """text: a template for its arguments, or plain SQL if it has none.

    source: whether it is a column of the user's table. entries: for a join, its value by that of its one argument.
    """

    text: str
    arguments: Mapping[str, "Term"] = field(default_factory=dict)
    source: bool = False
    entries: Mapping[str, str] | None = None

    @cached_property
    def mentions(self) -> list["Term"]:
        """The arguments, each as often as the text has it."""
        fields = (name for _, name, _, _ in Formatter().parse(self.text)) if self.arguments else ()
        return [self.arguments[name] for name in fields if name]

    @property
    def nesting(self) -> int:
        marks = re.findall(r"[()]|\bCASE\b|\bEND\b", self.text) if self.arguments else []
        return max(accumulate(1 if mark in ("(", "CASE") else -1 for mark in marks), default=0)

    def filled(self, texts: Mapping["Term", str]) -> str:
        named = {name: texts[term] for name, term in self.arguments.items() if term in texts}
        ordered = [named.get(name) for name in self.arguments if name.isdigit()]
        return self.text.format(*ordered, **named) if self.arguments else self.text


class Query:
    """Calling it makes a term from a template, whose arguments are terms, texts or numbers. Equal terms are one."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._terms: dict[tuple[Any, ...], Term] = {}  # each comes after its arguments

    def __call__(self, template: str, *ordered: Any, **named: Any) -> Term:
        given = {str(at): each for at, each in enumerate(ordered)} | named
        arguments = {name: each if isinstance(each, Term) else self(self.literal(each)) for name, each in given.items()}
        return self._terms.setdefault((template, *arguments.items()), Term(template, arguments))

    def source(self, name: str) -> Term:
        return self._terms.setdefault(("source", name), Term(f"t.{identifier(name)}", source=True))

    def join(self, key: Term, entries: Mapping[Any, Any]) -> Term:
        """The entry for a key, or NULL. Those with the same keys share one join to a list."""
        listed = {self.literal(each): self.literal(value) for each, value in entries.items()}
        return self._terms.setdefault(("join", key, *listed.items()), Term("{0}", {"0": key}, entries=listed))

    def literal(self, value: Any) -> str:
        """A double has an exponent, or DuckDB would read a DECIMAL; brackets keep a minus from starting a comment."""
        if isinstance(value, str):
            return "'" + _printable(value).replace("'", "''") + "'"
        if isinstance(value, bool | np.bool_):
            return str(value).upper()
        if isinstance(value, int | np.integer):
            return f"({value})" if value < 0 else str(value)
        if math.isnan(value):
            return "CAST(NULL AS DOUBLE PRECISION)"
        digits = repr(value := max(-LARGEST, min(float(value), LARGEST)))
        digits = f"{value:.18g}" if len(digits) > 16 else digits  # SQLite can misread the shortest digits by one bit
        digits = self.dialect.double.format(digits if "e" in digits else f"{digits}e0")
        return f"({digits})" if digits.startswith("-") else digits

    def select(self, table: str, outputs: Mapping[str, Term]) -> str:
        """In the steps, v1, v2 and so on are the terms that have become columns."""
        terms, named = self._columns(list(outputs.values()))
        texts: dict[Term, str] = {}  # how other terms refer to each
        needs: dict[Term, set[Term]] = {}  # the columns which that text mentions
        born: dict[Term, int] = {}  # the step that computes each column
        last: dict[Term, int] = {}  # the last step that must hand it on
        selected: dict[Term, str] = {}
        joins: dict[int, dict[tuple[str, ...], list[Term]]] = defaultdict(dict)  # by step, key and listed keys
        for term in terms:
            text, used = term.filled(texts), set[Term]().union(*(needs[each] for each in set(term.mentions)))
            if term not in named:
                texts[term], needs[term] = text, used
                continue
            step, name = 1 + max((born[each] for each in used), default=0), f"v{len(born) + 1}"
            if term.entries is not None:
                step, join = max(step, 2), (text, *term.entries)  # the first step sees the user's own names
                while join not in joins[step] and len(joins[step]) >= _MOST_JOINS:
                    step += 1
                joins[step].setdefault(join, []).append(term)
            selected[term] = name if term.entries is not None else f"{text} AS {name}"
            texts[term], needs[term], born[term], last[term] = name, {term}, step, step
            last |= {each: max(last[each], step - 1) for each in used}
        count = max(born.values(), default=1)
        last |= {each: count for term in outputs.values() for each in needs[term]}

        steps, source = [], ".".join(map(identifier, table.split("."))) + " AS t"
        for step in range(1, count + 1):
            carried = [texts[term] for term in born if born[term] < step <= last[term]]
            new = [selected[term] for term in born if born[term] == step]
            if len(carried) + len(new) > self.dialect.most_columns:
                raise TooLarge(f"A step of the query would have more than {self.dialect.most_columns:,} columns")
            for at, ((key, *keys), found) in enumerate(joins[step].items(), 1):
                rows = zip(keys, *((term.entries or {}).values() for term in found), strict=True)
                name, columns = f"diwift_{step}_list_{at}", ", ".join(texts[term] for term in found)
                steps.append(f"{name}(k, {columns}) AS (VALUES\n  {', '.join(map(_row, rows))}\n)")
                source += f"\n  LEFT JOIN {name} ON {name}.k = {key}"
            body = ",\n    ".join([", ".join(carried)] * bool(carried) + new) or "1 AS one"
            steps.append(f"diwift_{step} " + self.dialect.step.format(f"  SELECT\n    {body}\n  FROM {source}"))
            source = f"diwift_{step}"
        chain = ",\n".join(steps)
        body = ",\n  ".join(f"{texts[term]} AS {identifier(name)}" for name, term in outputs.items())
        return f"WITH\n{chain}\nSELECT\n  {body}\nFROM {source}\n"

    def _columns(self, outputs: Sequence[Term]) -> tuple[list[Term], set[Term]]:
        """The terms that the outputs need, in order, and those of them that become columns."""
        uses = Counter(outputs)
        for term in reversed(self._terms.values()):
            uses.update(term.mentions if uses[term] else ())
        terms, named = [term for term in self._terms.values() if uses[term]], set[Term]()
        lengths: dict[Term, int] = {}
        depths: dict[Term, int] = {}
        for term in terms:
            nesting = term.nesting
            named.update(each for each in term.mentions if depths[each] and nesting + depths[each] > _DEEPEST)
            inline = [each for each in term.mentions if each not in named]
            lengths[term] = len(term.text) + sum(lengths[each] for each in inline)
            depths[term] = nesting + max((depths[each] for each in inline), default=0)
            repeated = term.arguments and (uses[term] - 1) * lengths[term] > _WORTH_REPEATING
            if repeated or term.source or term.entries is not None:
                named.add(term)
        return terms, named


def _row(values: Sequence[str]) -> str:
    return f"({', '.join(values)})"
