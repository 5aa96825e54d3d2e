"""A kind of stage whose answer is written in the pipeline."""

from driver import Stage
from driver.runs.answers import Answer
from driver.stages.kinds.base import StageKind
from driver.stages.procedure import GivenAnswer


class Echo(Stage):
    ONE_OF = ("echo",)
    echo: str


class EchoStage(StageKind):
    key = "echo"
    model = Echo
    asks_a_model = False

    def procedure(self, stage, context, build):
        return GivenAnswer(context.folder, Answer(self.stage.echo), None, turns_may_follow=False)
