from .errors import (
    ConvergenceError as ConvergenceError,
    InputError as InputError,
    ResourceError as ResourceError,
    XpblupError as XpblupError,
)
from .genotypes.cohort import Cohort as Cohort
from .genotypes.sources.base import Genotypes as Genotypes
from .methods.baselines import baselines as baselines
from .methods.classes import annotate_classes as annotate_classes
from .methods.cohort import grms as grms, prepare as prepare, read_cohort as read_cohort
from .methods.evaluation import evaluate as evaluate
from .methods.expected_accuracy import (
    expected_accuracy as expected_accuracy,
    plot_expected_accuracy as plot_expected_accuracy,
)
from .methods.fit import cross_validate as cross_validate, gblup as gblup, xpblup as xpblup
from .methods.fit_bayes import xpbayes as xpbayes
from .methods.genotypes import open_genotypes as open_genotypes
from .methods.initialization import init as init
from .methods.local_fdr import locfdr as locfdr
from .methods.model_directory import write_model as write_model
from .methods.normalization import normalize_scores as normalize_scores
from .methods.phenotypes import import_phenotypes as import_phenotypes
from .methods.reporting import report as report
from .methods.scoring import score as score
from .methods.scoring_files import (
    export_scoring_file as export_scoring_file,
    import_scoring_file as import_scoring_file,
)
from .methods.simulated_genome import simulate_genome as simulate_genome
from .methods.simulation import simulate as simulate
from .methods.sumstats import import_sumstats as import_sumstats
from .reporting.page import Report as Report
from .simulation.genome import SimulatedGenome as SimulatedGenome
from .simulation.study import Study as Study
