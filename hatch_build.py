"""Put the workflow's files inside built wheels. An editable install uses the checkout's own."""

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

WORKFLOW = ("Snakefile", "config", "envs", "profiles", "rules", "scripts")


class IncludeWorkflow(BuildHookInterface):
    def initialize(self, version, build_data):
        if version != "editable":
            build_data["force_include"] |= {name: f"speechrepro/workflow/{name}" for name in WORKFLOW}
