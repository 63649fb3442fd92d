"""The suite's tables: who made them, how each is read and split, and the measure that all methods share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import train_test_split

from benchmarks import datasets
from benchmarks.sources import local_folder
from diwift_dist.errors import InputError
from diwift_dist.synthetic import Synthetic

MAX_ROWS = 30_000
SPLITS = (0, 1, 2)
SMALL_TABLE_SPLITS = dict.fromkeys(("german_credit", "heart_four_sites", "mortgage_denial"), tuple(range(10)))
TaskName = Literal["binary", "multiclass", "regression"]


@dataclass(frozen=True)
class Entry:
    """A public table. `preparation` leads from the published file to the columns and `label` used here.

    A `held_out` table is not looked at while the method or its defaults are being changed. `left_out` are columns
    of the stored file that the peers could read only as a category of nearly unique values.
    """

    task: TaskName
    credit: str
    preparation: str
    held_out: bool = False
    left_out: tuple[str, ...] = ()


TABLES = {
    "adult": Entry("binary", "Becker and Kohavi, UCI Adult", "Label: income above 50K"),
    "airline_satisfaction": Entry(
        "binary",
        "Kaggle Airline Passenger Satisfaction, Maven Analytics edition",
        "Label: `Satisfaction`. No `ID`. 60,000 random rows",
    ),
    "amazon_access": Entry("binary", "Amazon, Kaggle Employee Access Challenge (2013)", "Label: `ACTION`"),
    "bank": Entry("binary", "Moro, Laureano and Cortez, UCI Bank Marketing", "Label: `y`"),
    "diabetes_readmission": Entry(
        "binary",
        "Strack et al. (2014), UCI Diabetes 130-US Hospitals",
        "Label: readmitted within 30 days. Each patient's first stay, unless it ended in death or a hospice. No IDs",
    ),
    "electricity": Entry("binary", "Harries (1999), Elec2; normalised by Bifet", "Label: `class`. No `date` or `day`"),
    "german_credit": Entry("binary", "Hofmann (1994), UCI Statlog German Credit", "As published"),
    "heart_four_sites": Entry(
        "binary",
        "Janosi, Steinbrunn, Pfisterer and Detrano (1988), UCI Heart Disease; costs by Turney (1995)",
        "Label: `num` above 0. All four sites",
    ),
    "hmeq": Entry("binary", "Baesens, Roesch and Scheule, Credit Risk Analytics (2016)", "Label: `BAD`"),
    "hotel_bookings": Entry(
        "binary",
        "Antonio, de Almeida and Nunes (2019), Data in Brief",
        "Label: `is_canceled`. No reservation status, its date or assigned room. 60,000 random rows",
    ),
    "magic": Entry("binary", "Bock et al. (2004), UCI MAGIC Gamma Telescope", "As published"),
    "online_shoppers": Entry(
        "binary",
        "Sakar, Polat, Katircioglu and Kastro (2019), UCI Online Shoppers Purchasing Intention",
        "Label: `Revenue`",
    ),
    "phishing": Entry("binary", "Mohammad, Thabtah and McCluskey (2015), UCI Phishing Websites", "Label: `Result`"),
    "polish_bankruptcy": Entry(
        "binary", "Zieba, Tomczak and Tomczak (2016), UCI Polish Companies Bankruptcy", "The fifth year's file"
    ),
    "spambase": Entry("binary", "Hopkins, Reeber, Forman and Suermondt (1999), UCI Spambase", "As published"),
    "taiwan_default": Entry(
        "binary", "Yeh and Lien (2009), UCI Default of Credit Card Clients", "Label: default next month. No `ID`"
    ),
    "telco_churn": Entry("binary", "IBM sample data, Telco Customer Churn", "Label: `Churn`. No `customerID`"),
    "covertype": Entry(
        "multiclass",
        "Blackard and Dean (1998), UCI Covertype",
        "Kaggle's balanced sample. No `Id`. The 44 indicators as two categories",
    ),
    "nhanes_diabetes_fasting": Entry(
        "multiclass",
        "CDC NHANES 1999-2016; task and costs by Kachuee et al. (2019); copy by Yu, Witten and Bien",
        "Ages from 12 with fasting triglycerides. Imputed cells as missing, indicators as categories",
    ),
    "pendigits": Entry("multiclass", "Alpaydin and Alimoglu (1996), UCI Pen-Based Digits", "As published"),
    "satimage": Entry("multiclass", "Srinivasan (1993), UCI Statlog Landsat Satellite", "As published"),
    "student_dropout": Entry(
        "multiclass",
        "Realinho, Vieira Martins, Machado and Baptista (2021), UCI Students' Dropout and Academic Success",
        "Label: `Target`",
    ),
    "thyroid_ann": Entry(
        "multiclass",
        "Garavan Institute, Quinlan and Werner (1992), UCI Thyroid Disease; costs by Turney (1995)",
        "The two `ann` files. No `FTI`, which has no price",
    ),
    "ames_housing": Entry("regression", "De Cock (2011); cleaned by Kuhn, R modeldata", "Label: `Sale_Price`"),
    "bike_sharing": Entry(
        "regression",
        "Fanaee-T and Gama (2013), UCI Bike Sharing",
        "Hourly. Label: `cnt`. No `instant`, `dteday`, `casual` or `registered`",
    ),
    "california_housing": Entry("regression", "Pace and Barry (1997), StatLib", "In scikit-learn's form"),
    "concrete": Entry("regression", "Yeh (1998), UCI Concrete Compressive Strength", "Label: strength"),
    "diamonds": Entry("regression", "Wickham, ggplot2", "Label: `price`"),
    "king_county_houses": Entry(
        "regression",
        "King County house sales 2014-15, Kaggle (harlfoxem)",
        "Label: `price`. No `id`. The date as year and month",
    ),
    "abdominal_injury": Entry(
        "binary",
        "Holmes et al. (2013), PECARN; cleaned by Singh et al., imodels",
        "Label: an injury that needs acute care. Indicators as categories, and no derived flags",
        held_out=True,
    ),
    "bird_strikes": Entry(
        "binary",
        "US FAA National Wildlife Strike Database, 1990-1999; OpenIntro",
        "Label: any effect on the flight. The date as year and month",
        held_out=True,
        left_out=("remarks",),
    ),
    "claims_fraud": Entry(
        "binary",
        "Angoss sample, as used by Phua, Alahakoon and Lee (2004)",
        "Label: `FraudFound_P`. No `PolicyNumber`",
        held_out=True,
    ),
    "heloc": Entry(
        "binary", "FICO, Explainable Machine Learning Challenge (2018)", "Label: `RiskPerformance`", held_out=True
    ),
    "icu_mortality": Entry(
        "binary",
        "Silva et al. (2012), PhysioNet Challenge; summaries by Johnson et al.",
        "Label: death in hospital. Sets A and B. No id, length of stay or survival",
        held_out=True,
    ),
    "leads": Entry(
        "binary",
        "upGrad and IIIT Bangalore, Kaggle Lead Scoring",
        "Label: `Converted`. No ids, and nothing recorded during or after the contact",
        held_out=True,
    ),
    "mortgage_denial": Entry(
        "binary",
        "Munnell et al. (1996), Federal Reserve Bank of Boston; Wooldridge's loanapp",
        "Label: `reject`. Nothing that the lender set in deciding",
        held_out=True,
    ),
    "support2": Entry(
        "binary",
        "Knaus, Harrell et al. (1995), SUPPORT; Vanderbilt Biostatistics",
        "Label: `hospdead`. No other outcome, totals for the stay or prognoses",
        held_out=True,
    ),
    "employee_salaries": Entry(
        "regression",
        "Montgomery County, Maryland (2016); prepared by skrub",
        "Label: annual salary. No names or other pay",
        held_out=True,
        left_out=("date_first_hired",),
    ),
    "miami_housing": Entry(
        "regression",
        "Mayer, Bourassa, Hoesli and Scognamiglio (2022)",
        "Label: `SALE_PRC`. No `PARCELNO`",
        held_out=True,
    ),
    "motor_claims": Entry(
        "regression",
        "Dutang and Charpentier, CASdatasets freMTPL2freq",
        "Label: `ClaimNb`. No `IDpol`. 100,000 random rows",
        held_out=True,
    ),
}
DESIGN = tuple(name for name, entry in TABLES.items() if not entry.held_out)
HELD_OUT = tuple(name for name, entry in TABLES.items() if entry.held_out)
CLASSIFICATION = tuple(name for name, entry in TABLES.items() if entry.task != "regression")
REGRESSION = tuple(name for name, entry in TABLES.items() if entry.task == "regression")
NOISY_POINTS = 30  # a binary table is noisy if LightGBM on all its columns scores less
NOISY = (
    *("amazon_access", "diabetes_readmission", "german_credit", "taiwan_default", "telco_churn"),
    *("bird_strikes", "claims_fraud", "heloc", "icu_mortality", "mortgage_denial", "support2"),
)


class Part(NamedTuple):
    """X: [rows, columns], as published. y: [rows], class codes from 0 or the float target."""

    X: pd.DataFrame
    y: NDArray


@dataclass(frozen=True)
class Split:
    """One table, divided. Methods fit on `train`, choose on `valid`, and are scored on `test`."""

    task: TaskName
    train: Part
    valid: Part
    test: Part
    known: Synthetic | None = None  # of a synthetic table, by the parts' index

    @property
    def width(self) -> int:
        return self.train.X.shape[1]

    @property
    def budget(self) -> int:
        """Columns a row: a quarter of the table's, from 3 to 8."""
        return min(8, max(3, round(self.width / 4)))

    def points(self, prediction: NDArray) -> float:
        """100 x D² of the test rows' log loss, or 100 x R². prediction: [rows, classes], or [rows] for regression."""
        y = self.test.y
        if self.task == "regression":
            return 100 * float(r2_score(y, prediction))
        labels = range(prediction.shape[1])
        rates = np.tile(np.bincount(y, minlength=len(labels)) / len(y), (len(y), 1))
        prediction = prediction / prediction.sum(1, keepdims=True, dtype=np.float64)
        return 100 * (1 - log_loss(y, prediction, labels=labels) / log_loss(y, rates, labels=labels))


def stored_file(table: str, suffix: str = ".parquet") -> Path:
    folder, entry = local_folder(), TABLES[table]
    if folder is None or not (path := folder / "suite" / f"{table}{suffix}").exists():
        raise InputError(
            f"No copy of {table} ({entry.credit}). {entry.preparation}: $DIWIFT_DATA/suite/{table}{suffix}"
        )
    return path


def read(table: str) -> pd.DataFrame:
    """The columns and `label`, on at most `MAX_ROWS` rows, which are the same for every split."""
    if table not in TABLES:
        raise InputError(f"There is no table {table!r} in the suite; choose from {', '.join(TABLES)}")
    if table in datasets.NAMES:
        frame = datasets.load(table).frame.drop(columns="split")
    else:
        frame = pd.read_parquet(stored_file(table)).drop(columns=list(TABLES[table].left_out))
    return frame.sample(MAX_ROWS, random_state=1) if len(frame) > MAX_ROWS else frame


def divide(frame: pd.DataFrame, task: TaskName, seed: int) -> Split:
    """3:1:1, stratified by class."""
    X, label = frame.drop(columns="label"), frame["label"]
    y = label.to_numpy(float) if task == "regression" else pd.factorize(label, sort=True)[0]

    def cut(rows: NDArray, share: float) -> list[NDArray]:
        strata = None if task == "regression" else y[rows]
        return train_test_split(rows, test_size=share, stratify=strata, random_state=seed)

    train, rest = cut(np.arange(len(y)), 0.4)
    return Split(task, *(Part(X.iloc[rows].reset_index(drop=True), y[rows]) for rows in (train, *cut(rest, 0.5))))


def load(table: str, split: int = 0) -> Split:
    return divide(read(table), TABLES[table].task, split)
