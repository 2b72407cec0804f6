"""Fuses an engine with its observers into the kernel `advance`."""

from __future__ import annotations

import importlib

from rxnc.compiler.codegen.code import Code
from rxnc.compiler.codegen.lanes import Value, maximum, minimum, next_up
from rxnc.compiler.codegen.target import Target
from rxnc.compiler.ir.expr import find
from rxnc.compiler.kernels import roster
from rxnc.compiler.kernels.contracts import Choice, Segment
from rxnc.compiler.kernels.observers.query import Query
from rxnc.compiler.kernels.observers.recorder import Recorder
from rxnc.compiler.kernels.request import Request
from rxnc.compiler.kernels.run import Run
from rxnc.runtime.abi import ENTRY, VERSION, Manifest, Progress


def write_kernel(request: Request, target: Target) -> tuple[Code, Manifest]:
    if request.choice("rare"):
        from rxnc.compiler.kernels.rare import driver as rare

        return rare.write(request, target)
    if request.choice("likelihood"):
        from rxnc.compiler.kernels.measurements import driver as scoring

        return scoring.write(request, target)
    choice = choose_engine(request, target)
    code = new_code(request, choice, target)
    driver = Driver(Run(code, choice.request or request, choice.system or request.system), choice)
    driver.write()
    return code, driver.manifest()


def choose_engine(request: Request, target: Target) -> Choice:
    engines = importlib.import_module(f"rxnc.compiler.kernels.engines.{request.system.engine}")
    choice: Choice = engines.choose(request, target.vector_lanes)
    return choice


def new_code(request: Request, choice: Choice, target: Target) -> Code:
    lanes = 1 if target.is_gpu else request.choice("lanes", choice.lanes)
    return Code(ENTRY, pointers=2, lanes=lanes, wide_masks=not target.has_mask_registers)


class Driver:
    def __init__(self, run: Run, choice: Choice) -> None:
        self.run, self.code = run, run.code
        self.query = Query(run)
        self.recorder = Recorder(run) if run.request.recorded else None
        run.observers = [*self.query.observers, *filter(None, [self.recorder])]
        exprs = [*run.system.expressions(), *run.request.values, *run.request.recorded]
        self.history = None
        if any("delay" in expr.varies for expr in exprs):
            from rxnc.compiler.kernels.history import History

            self.history = History(run, exprs)
            run.observers.append(self.history)
        self.engine = run.engine = choice.engine(run)
        self.events = None
        if run.system.actions:
            from rxnc.compiler.kernels.events import Events

            self.events = Events(run)
        self.horizon = run.array(1)
        self.draws_constants = bool(find("random", *exprs))
        self.is_random = self.engine.is_random or self.draws_constants
        self.is_random |= run.request.choice("draws_rows", False)
        self.is_random |= self.events is not None and self.events.is_random

    def write(self) -> None:
        run, code = self.run, self.code
        with code.when(run.argument("version") != VERSION, rare=True):
            code.leave(Progress.WRONG_VERSION)
        restore = code.later()
        with code.range(run.argument("budget")):
            with code.when(~run.occupied.value):
                starting, has_new_inputs = roster.claim(run)
                with code.when(~run.occupied.value.any()):
                    code.leave(Progress.DONE)
                with code.when(starting):
                    with code.when(has_new_inputs | self.draws_constants):
                        setup = code.later()
                    self._start(starting & run.active.value)
            self._block()
        roster.report_progress(run)
        run.store_variables()
        code.leave(Progress.YIELDED)
        with setup:
            run.constants.write_setup(starting, run.occupied.value)
        with restore:
            run.load_variables()

    def _start(self, lanes: Value) -> None:
        run = self.run
        self.engine.state.reset(lanes)
        for observer in run.observers:
            observer.start(lanes)
        horizon = run.constants[run.horizon]
        self.horizon[0] = maximum(self.recorder.last_time, horizon) if self.recorder else horizon
        self.engine.start(lanes)
        if self.events:
            self.events.start(lanes)

    def _block(self) -> None:
        run, code = self.run, self.code
        steps_left = code.variable(self.engine.block, varying=False)
        with code.loop() as loop:
            loop.exit_if(~run.active.value.any())
            self._step(run.active.value)
            steps_left.add(-1)
            loop.exit_if(steps_left.value == 0)

        ended = run.occupied.value & ~run.active.value & ~roster.has_failed(run) & ~self._settled()
        with code.when(ended):
            time, state = run.time.value, self.engine.state
            self._observe(Segment(run, ended, time, next_up(time), lambda i: [state[i]]))
        for observer in run.observers:
            observer.catch_up(run.active.value | ended, ended)

        over_limit = run.steps.value > run.argument("max_steps")
        run.active.set(run.active.value & ~self._settled() & ~over_limit)
        with code.when(run.occupied.value & ~run.active.value):
            self._retire(over_limit)

    def _retire(self, over_limit: Value) -> None:
        roster.retire(self.run, over_limit, self.query.values())

    def _step(self, lanes: Value) -> None:
        run, engine, events, history = self.run, self.engine, self.events, self.history
        if events:
            events.fire(lanes)
            run.active.set(run.active.value & (run.time.value < self.horizon[0]))
            lanes = run.active.value
        if run.steps is not run.events:
            run.steps.add(1, where=lanes)
        limit = minimum(events.next_time, self.horizon[0]) if events else self.horizon[0]
        if history:
            limit = history.limit(lanes, limit)
        segment = engine.propose(lanes, limit)
        if history:
            segment = history.extend(segment)
        if events:
            segment = events.cut(segment)
        self._observe(segment)
        run.time.set(segment.end, where=segment.live)
        engine.commit(segment)
        going = run.active.value & ~self._settled()
        # Events at the horizon still have to fire.
        run.active.set(going if events else going & (run.time.value < self.horizon[0]))

    def _observe(self, segment: Segment) -> None:
        for observer in self.run.observers:
            observer.observe(segment)

    def _settled(self) -> Value:
        settled = self.query.settled()
        if self.recorder:
            settled &= self.recorder.settled
        return settled | self.query.rejected() if self.run.request.is_filtered else settled

    def manifest(self) -> Manifest:
        run, request = self.run, self.run.request
        return Manifest(
            engine=run.system.engine,
            lanes=self.code.lanes,
            inputs=request.inputs,
            values=len(request.values),
            recorded=len(request.recorded),
            record_words=run.record_words,
            buffer_words=run.buffer_words,
            settings=run.settings,
            faults=tuple(run.faults),
            max_steps=self.engine.max_steps,
            is_random=self.is_random,
            approximation=self.engine.approximation,
        )
