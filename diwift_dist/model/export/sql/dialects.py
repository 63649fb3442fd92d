"""What differs between the SQL engines. All else is written in the functions that they share."""

from dataclasses import dataclass, replace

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
