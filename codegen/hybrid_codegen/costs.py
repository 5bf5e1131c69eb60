"""The constants of the cost models. They decide how fast code is and how sums are grouped, and nothing else."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Costs:
    """Each target has a set. The defaults were fitted on Zen 4, and serve every target that has none of its own."""

    # The caches, whose size is a field of the target.
    cache_line: int = 64  # bytes
    cache_period: int = 4096  # rows a multiple of this many bytes apart share one set of the first level
    cache_ways: int = 7  # of that set, less one for the other operand
    memory_bytes_per_cycle: float = 4.0  # for weights that no cache holds

    # Fusion, in instructions for one element.
    worth_recomputing: int = 4  # up to this, computing a value twice beats a trip through memory
    scalar_worth_recomputing: int = 75  # a scalar is computed only once in each task
    loads_worth_repeating: float = 1.6  # for each element; a value that reads more is cheaper to read back
    division: int = 5
    function: int = 25  # such as `exp`
    emulated: int = 8  # how many times dearer a gather is, or anything in float16
    max_inlined: int = 600  # bounds a kernel's size, and so the time that LLVM takes
    update_worth_interleaving: int = 16 << 10  # bytes; the gradient of a smaller update stays in cache anyway
    update_worth_joining: int = 128 << 10  # bytes, from which it becomes the epilogue of its gradient's product
    max_update_wait: int = 8  # steps; a product that waits longer for its update keeps its operands in memory

    # Elementwise loops and reductions, in instructions for one vector.
    store: int = 3
    lane_access: int = 2  # for each lane that is moved alone, or each vector that a shuffle draws on
    transposed_load: int = 5
    horizontal_sum: int = 10
    min_transposed_rows: int = 3  # fewer leave a transposition mostly idle
    max_transposed_nodes: int = 100  # a body is repeated for each row of the square, which only a small one repays
    unrolled_nodes: int = 60  # a larger body slows the compiler down, and gains only if it is one long chain
    small_body_nodes: int = 12  # below this, the loop's own instructions count
    vectors_per_step: int = 4  # independent sums for a reduction, or copies of a small body
    long_chain: int = 16  # of dependent instructions, from which several vectors are computed side by side
    unrolled_reduction_nodes: int = 240
    unrolled_reduction_steps: int = 8

    # Gathers and scatters.
    max_fetched_row: int = 32 << 10  # bytes; longer ones, fetched ahead of a gather, evict the row in use
    gathered_rows: int = 4  # that share the indices of several gathers
    scattered_rows: int = 2  # that share an index, where elements move one by one; more crowd the first-level cache
    scattered_block: int = 1024  # bytes of a row; shorter pieces are too short for the processor to fetch ahead

    # The register tile of a product, in issue slots of one vector multiply-add.
    latency: int = 8  # independent sums that keep the units busy
    vector_load: float = 2.0  # it usually comes from the second-level cache
    broadcast_load: float = 0.7  # and this from the first
    load_slot: float = 1.25  # loads keep up with multiply-adds only while there are clearly fewer of them
    load_drag: float = 0.15  # the share of their time that shows even then
    step_overhead: float = 0.3
    tile_overhead: int = 12
    scattered_tile: float = 0.005  # breaks ties in favour of unrolling the innermost axes
    max_tile_rows: int = 32
    many_rows: int = 5040  # the count that weights are packed for; nearly every tile divides it
    max_tile_vectors: int = 8
    products_per_step: int = 32  # a smaller tile takes several steps of the reduction in one iteration
    depthwise_sums: int = 9  # few, since the taps are unrolled and the loads that they share need registers
    depthwise_taps: int = 9  # along one axis, that are unrolled
    depthwise_products: int = 100  # in one unrolled body

    # The loops around the tile. Shares are of the second-level cache.
    held_share: float = 0.5  # for a block of the operand that is read again and again; two panels need room too
    whole_operand_share: float = 0.6  # an operand up to this size is held whole
    cold_result_share: float = 0.125  # a larger result is fetched ahead of the epilogue
    prefetch_streams: int = 1  # in which the next panel is fetched, where one tile may be all that reads a panel
    few_passes: int = 8  # and as a rule no more than so many do; the streams cost others 2%
    dominant_result: float = 1.5  # a result so many times larger than the operands and the cache sets the loop order

    # Cutting a product's reduction into blocks, whose results are added afterwards.
    panels_in_cache: int = 4  # the panel in use, the next one, and as much again for the other operand
    min_block_steps: int = 256
    reuse_worth_blocking: int = 16  # how often each operand must be used, for its panels to be worth keeping
    cache_slack: float = 1.25  # a panel that much too large still does better whole
    max_partials: int = 1 << 22  # elements
    steps_per_task: int = 2048  # a small result is cut into blocks of this, so that threads have work
    max_task_partials: int = 1 << 19

    # A few rows times a matrix that is not packed, which is read a band of its rows at a time.
    max_streaming_rows: int = 32  # with more, each line of the matrix is used often enough to wait for
    streamed_share: float = 8  # of the second-level cache; a smaller matrix comes fast enough in any order
    lone_band_factor: int = 4  # on that share, where each task has one band and so writes many partial sums
    streamed_row_bytes: int = 2048  # shorter rows lie close enough for the prefetcher anyway
    band_steps: int = 8  # about as many streams as the prefetcher follows at full speed
    band_steps_per_row: int = 4  # each row of the result reads and writes its sums once in a band
    streaming_tasks: int = 16  # memory feeds few more threads

    # Copies of a product's operands, in cycles for one element.
    copy: float = 0.2
    transpose: float = 0.5
    short_row_factor: int = 3  # on a copy of fewer than `min_transposed_rows` rows
    worth_transposing: int = 256  # elements, of what an epilogue would otherwise read lane by lane
    scattered_store: int = 2
    samples_innermost: float = 0  # in inference; later layers then read each sample from far apart
    far_apart: int = 256  # rows so many elements apart collide in the cache
    reuse_worth_packing: int = 128  # and are packed if each is used this often
    far_broadcasts: float = math.inf  # elements; an operand that is broadcast from steps so far apart is packed too
    winograd_transform: int = 7  # for one vector of one point
    result_over_windows: int = 4  # strided windows are copied only if the result is this many times larger
    gathered_copy: float = 3  # of overlapping windows, which are read lane by lane
    worth_a_packer: int = 1 << 18  # elements; NumPy rearranges a smaller weight before a kernel would be compiled
    unfolding_ratio: int = 4  # windows are copied only if they are this many times smaller than the weights

    # Long sums of outer products, which go through a thread's scratch.
    outer_product_steps: float = math.inf  # from here on; the rows of a shorter sum stay in cache as they lie
    outer_product_row: int = 32  # elements, in the rows of both operands, at least
    outer_product_short_row: int = 256  # where both are longer, packing them once for all tasks costs less
    outer_product_band: int = 128  # steps
    outer_product_rows: int = 256  # of a task's block of the result, in float32
    outer_product_columns: int = 128
    outer_product_tasks: int = 16

    # Attention.
    attention_keys: int = 96  # in a block; the usual tiles and vectors all divide it
    attention_vectors: int = 6  # of queries in a block, at most
    attention_block_bytes: int = 32 << 10  # of its queries and their results
    attention_block_overhead: int = 1  # vectors of queries that take as long as reading the keys once more
    attention_reuse_worth_copying: int = 256  # queries, from which keys and values may be copied
    crowding_keys: int = 1024  # bytes; keys are, if they lie a multiple of this apart
    crowding_values: int = 2048  # their copy gains less, and takes as much memory

    # Strips.
    strip_bytes: int = 16 << 10  # about half of the first-level cache
    max_strip_row: int = 2 << 20  # bytes; larger rows leave the cache between nests, and make too few tasks
    worth_strips: int = 48 << 10  # bytes; smaller buffers stay in cache anyway
    strip_weights_share: float = 0.75  # of the second-level cache, since every strip reads them all
    min_strips: int = 12  # they are the tasks; asking for 24 made two threads up to 8% slower
    max_strip_nests: int = 12
    max_strip_waste: float = 1.1  # joining may repeat this much work, at the edges of strips and tiles
    odd_strip_size: float = 0.005  # the waste that each doubling away from `strip_bytes` counts as

    # The arena.
    worth_lodging: int = 1 << 20  # bytes, of a buffer that borrows the memory of an output

    # Threads. A plan is the same for any number of them.
    enough_tasks: int = 96  # to balance many threads
    enough_small_tasks: int = 8  # where a further cut would leave each task a single vector step
    share_cycles: int = 3_000  # the least work that is worth handing to a thread
    thread_cycles: int = 150  # what each further thread adds to starting and ending a step

    # Sizes that vary.
    smallest_share: float = 0.05  # of the calls, in which a tile's rows are taken to be as few as they can be
    shares_of_usual: tuple[float, ...] = (2, 1, 1 / 2, 1 / 4)  # of the work; Winograd must pay over all of these
    tiles_in_an_image: int = 32  # with so many, a convolution takes what they leave row by row, which is far less code
    lone_row_share: float = 1.0  # of the second-level cache; larger weights get a kernel for calls with one row
    short_task: int = 24_000  # cycles; a call with only one such task would gain little from a second thread
    max_lone_strip: int = 200_000  # cycles; a call may have a single strip, which then keeps the other threads idle

    def threads_worth(self, cycles: float) -> int:
        full_shares = cycles / self.share_cycles
        # A step on `n` threads takes `cycles / n + n * thread_cycles`, which is least here.
        fastest = math.sqrt(cycles / self.thread_cycles)
        return max(int(min(full_shares, fastest)), 1)


# Fitted on Zen 3. A core starts two 256-bit multiply-adds in a cycle, so memory delivers less in each slot.
AVX2 = Costs(
    memory_bytes_per_cycle=2.5,
    far_apart=128,
    far_broadcasts=512,
    prefetch_streams=3,
    outer_product_steps=384,
    copy=0.4,
    transpose=1.0,
    samples_innermost=0.5,
)

# Fitted on Ice Lake, which starts two 512-bit multiply-adds in a cycle, where Zen 4 starts one.
# On Emerald Rapids, these slow down the layers that have large weights and few rows.
EARLY_INTEL_AVX512 = Costs(
    memory_bytes_per_cycle=2.5,
    broadcast_load=1.2,  # it takes one of only two load ports, so low and wide tiles do better
    products_per_step=24,
    cold_result_share=1.0,
)
