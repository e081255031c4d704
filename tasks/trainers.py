"""The environments of examples/trainers, whose requirements clash with each other's and ours."""

from dataclasses import dataclass

from tasks.cache import Task
from tasks.environments import MAIN, OWN_PYTHON, Environment, find_python
from tasks.shell import Session, run


@dataclass(frozen=True)
class TrainerEnvironment(Environment):
    """It has no unscathed, as a user's need not."""

    requirements: str = ""

    @property
    def task(self) -> Task:
        return Task(self.name, (self.requirements,), dict, self._installed)

    def _install(self, session: Session) -> None:
        run(session, find_python(self.version), "-m", "venv", "--clear", self.folder)
        if self.version == OWN_PYTHON:
            # Torch takes gigabytes, so it is borrowed. What is installed here comes first.
            (self.site_packages / "borrowed.pth").write_text(str(MAIN.site_packages))
        install = ("-m", "pip", "install", "--quiet", "--no-warn-conflicts")
        self.run(session, "python", *install, f"--requirement={self.requirements}")


def _for(trainer: str, version: str) -> TrainerEnvironment:
    requirements = f"examples/trainers/{trainer}/requirements.txt"
    return TrainerEnvironment(f"env-{trainer}", version, (), (), requirements=requirements)


DEEPSPEED = _for("deepspeed", OWN_PYTHON)
TRAINERS = (DEEPSPEED, _for("torchtitan", OWN_PYTHON), _for("megatron", "3.12"))
