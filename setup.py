from setuptools import find_packages, setup

setup(
    # Not `tools`: detectron2's main branch installs a package of that name.
    packages=[
        *find_packages(include=["iod*", "captioner*", "ciic", "ciic.*"]),
        "ciic.judges.calibrations",
        "ciic.report.templates",
        "ciic.starter",
        "ciic_configs",
        "ciic_configs.captioner",
        "ciic_configs.captioner.ablations",
    ],
    package_dir={"ciic_configs": "configs"},
    package_data={
        "": [
            "*.yaml",
            "*.html",
            "*.css",
            "*.js",
            "*.txt",
            "*.csv",
            "*.md",
            "*.json",
            "*.safetensors",
        ]
    },
)
