"""Two settings of LLVM that numba has no option for."""

from typing import Any

from numba.core import compiler, compiler_machinery, lowering, typed_passes


def _pipeline(name: str, attributes: tuple[str, ...]) -> type:
    """numba's own pipeline, with these LLVM attributes on each function, and an aligned stack."""

    class Lower(lowering.Lower):
        def pre_lower(self) -> None:
            super().pre_lower()
            # Otherwise a vector saved on the stack may straddle two pages, and in that process a loop is twice as slow.
            self.builder.function.attributes.alignstack = 32
            for attribute in attributes:
                self.builder.function.attributes.add(attribute)

    @compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(typed_passes.NativeLowering):
        _name, lowering_class = f"simstudy_{name}", Lower

    class Pipeline(compiler.CompilerBase):
        def define_pipelines(self) -> list[Any]:
            manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            manager.passes = [
                (Lowering if step is typed_passes.NativeLowering else step, text) for step, text in manager.passes
            ]
            manager.finalize()
            return [manager]

    return Pipeline


LONG_LOOPS = _pipeline("long_loops", ())
# Loops stay as they are written. For a few passes, the checks with which LLVM would unroll or vectorise
# them took half the time of a small fit.
SHORT_LOOPS = _pipeline("short_loops", ("optsize",))
