from albumevents.storage import layout
from albumevents.workflow.session import get_results_prefix

RESULTS = get_results_prefix(config)


rule catalog:
    input:
        catalog=str(RESULTS / layout.CATALOG),
