"""A kernel as one function over a range of tasks. `plan.KernelStep` gives its signature."""

import functools
from collections.abc import Iterable, Sequence

from hybrid_codegen.emit.amounts import Amounts
from hybrid_codegen.emit.builder import Builder, Value, integer
from hybrid_codegen.emit.loops import NestEmitter, overlapping_start
from hybrid_codegen.emit.memory import Memory, advance
from hybrid_codegen.emit.tile import Frame, Span, Spans, Tile, memory_type
from hybrid_codegen.kernel.expr import ZERO, Buffer, Expr, Load, Position
from hybrid_codegen.kernel.kernel import Kernel, Strips
from hybrid_codegen.kernel.nest import Nest, Schedule
from hybrid_codegen.kernel.sweep import Each, Stage, Sweep
from hybrid_codegen.target import Target
from hybrid_ir import varies


def emit_kernel(kernel: Kernel, target: Target) -> str:
    builder = Builder()
    amounts = Amounts(builder, len(kernel.arguments))
    frame = Frame(builder, amounts, Memory(builder, amounts, target), {}, kernel.arguments)
    for number, (buffer, origin) in enumerate(kernel.arguments.items()):
        slot = advance(builder, Value("%operands", "ptr"), "ptr", integer(number))
        frame.pointers[buffer] = builder.here(f"load ptr, {slot}", "ptr"), origin
    begin, end = Value("%begin", "i64"), Value("%end", "i64")
    with builder.when(builder.binary("icmp slt", begin, end)), builder.loop(begin, end, 1) as task:
        if kernel.sweep:
            _emit_sweep(frame, kernel, kernel.sweep, task)
        elif kernel.strips:
            _emit_strip(frame, kernel.nests, kernel.strips, task)
        else:
            NestEmitter(frame, kernel.nests[0]).task(task, kernel.task_loops, kernel.serves_any_task_count)
    width = target.lanes * 32
    attributes = f'nounwind "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}"'
    return builder.module(f"@{kernel.name}(ptr %operands, i64 %begin, i64 %end, ptr %scratch)", attributes)


def _emit_strip(frame: Frame, nests: Sequence[Nest], strips: Strips, task: Value) -> None:
    builder = frame.builder
    if varies(strips.rows):
        row = builder.binary("mul nuw nsw", task, integer(strips.height))
        left = builder.binary("sub", frame.amounts.of(strips.rows), row)
        height: Value | None = builder.intrinsic("umin", left, integer(strips.height))
    else:
        row, height = overlapping_start(builder, task, strips.height, strips.rows), None
    offset = 0
    for buffer, size in strips.scratch.items():
        place = advance(builder, Value("%scratch", "ptr"), "i8", integer(offset))
        frame.pointers[buffer] = (
            advance(builder, place, memory_type(buffer), builder.binary("mul", row, integer(-size))),
            0,
        )
        offset += strips.bytes_of(buffer)
    written = dict.fromkeys(buffer for nest in nests for buffer in nest.writes)
    for nest in nests:
        _pin(frame, written)
        first, *others = nest.schedule.loops
        per_row = first.extent // strips.rows
        start, count = (x and builder.binary("mul", x, frame.amounts.of(per_row)) for x in (row, height))
        origin = Span(start, 0, 0, (strips.rows - strips.height) * per_row, count, per_row)
        loop = nest.schedule.first_loop_over(per_row * strips.height)
        emitter = NestEmitter(frame, nest)
        rest = functools.partial(emitter.outer, others)
        emitter.loop(loop, {}, rest, nest.schedule.overlap, origin=origin)


def _pin(frame: Frame, written: Iterable[Buffer]) -> None:
    """What one nest loaded says nothing about what the next will find."""
    for buffer in written:
        pointer, first_element = frame.pointers[buffer]
        frame.pointers[buffer] = frame.builder.pin(pointer), first_element


def _emit_sweep(frame: Frame, kernel: Kernel, sweep: Sweep, task: Value) -> None:
    builder, offset = frame.builder, 0
    for buffer, nbytes in kernel.scratch.items():
        frame.pointers[buffer] = advance(builder, Value("%scratch", "ptr"), "i8", integer(offset)), 0
        offset += nbytes
    spans: Spans = {}
    for axis in reversed(sweep.axes):
        extent = frame.amounts.of(axis.extent)
        spans[axis] = Span(builder.binary("urem", task, extent), 0, 1, axis.extent - 1)
        task = builder.binary("udiv", task, extent)
    written = {buffer for nest in kernel.nests for buffer in nest.writes}

    def run(stages: Sequence[Stage], spans: Spans) -> None:
        def scalar(expr: Expr) -> Value:
            return Tile(frame, Schedule(()), spans, written).value(expr, dict.fromkeys(spans, 0))

        for stage in stages:
            if isinstance(stage, Nest):
                own = frame._replace(pointers=dict(frame.pointers))
                _pin(own, [buffer for buffer in stage.reads if buffer in written])
                NestEmitter(own, stage).outer(stage.schedule.loops, spans)
            elif isinstance(stage, Each):
                first, extent = scalar(Position(stage.first)), stage.axis.extent
                with builder.loop(first, frame.amounts.of(extent), stage.step, exact=False) as position:
                    run(stage.body, {**spans, stage.axis: Span(position, 0, 1, extent - 1)})
            else:
                with builder.when(builder.binary("icmp ne", scalar(Load(stage.count, ZERO)), integer(0, "i32"))):
                    run(stage.body, spans)

    run(sweep.stages, spans)
