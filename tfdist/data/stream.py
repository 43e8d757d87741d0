"""Give TensorFlow the stream that `example_order` defines, as datasets of indices."""

from functools import partial

import tensorflow as tf

from tfdist.data.draws import BASIC_DRAWS, DRAW_SALT
from tfdist.data.example_order import Shard, shuffled

_STREAMED_BLOCK = 2**12  # The places of this many examples are computed at once.


def positions_at(shard: Shard, steps: tf.Tensor) -> tf.Tensor:
    """Return the stream positions at `steps`, a row per batch, by step and then replica."""
    local = tf.range(shard.rows.start, shard.rows.stop, dtype=tf.int64)
    return tf.reshape(steps[:, None] * shard.global_batch_size + local, [-1, shard.batch_size])


def training_indices(
    shard: Shard,
    examples: int,
    seed: int,
    first_step: int = 0,
    *,
    copies: int = 1,
    draws: int = BASIC_DRAWS,
    streamed: bool = False,
) -> tf.data.Dataset:
    """Return endless batches of example indices, with uniform random draws for augmenting them.

    The draws have `copies` adjacent rows per example. More copies or draws leave the earlier ones
    as they were, and with 0 `draws` they are None. A `streamed` order is another one, which takes
    no memory per example.
    """
    size = shard.global_batch_size
    # In memory, a block is about an epoch of steps, so that it needs only a few shuffles.
    block_steps = shard.steps_to_cover(_STREAMED_BLOCK if streamed else examples)

    def block(number: tf.Tensor) -> tf.data.Dataset:
        positions = positions_at(
            shard, tf.range(block_steps, dtype=tf.int64) + number * block_steps
        )
        if streamed:
            compute = partial(shuffled, examples=examples, seed=seed)
            indices = tf.numpy_function(compute, [positions], tf.int32, stateful=False)
            indices = tf.ensure_shape(indices, positions.shape)
        else:
            block_examples = block_steps * size
            first_epoch = number * block_examples // examples
            order = _shuffles(examples, seed, first_epoch, -(-block_examples // examples) + 1)
            indices = tf.gather(order, positions - first_epoch * examples)
        return tf.data.Dataset.from_tensor_slices((indices, positions if draws else None))

    def with_draws(indices: tf.Tensor, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def uniform(salts: int, columns: int) -> tf.Tensor:
            key = _key(seed + salts * DRAW_SALT, positions[0] // size)
            everyone = tf.random.stateless_uniform([copies, size, columns], key)
            local = tf.gather(everyone, positions % size, axis=1)
            return tf.reshape(tf.transpose(local, [1, 0, 2]), [shard.batch_size * copies, columns])

        if draws == BASIC_DRAWS:
            return indices, uniform(1, BASIC_DRAWS)
        return indices, tf.concat([uniform(1, BASIC_DRAWS), uniform(2, draws - BASIC_DRAWS)], 1)

    # repeat() marks the dataset as endless. Otherwise tf.distribute adds an all-reduce to every
    # step, to ask whether any worker has run out.
    first_block, skipped = divmod(first_step, block_steps)
    batches = tf.data.Dataset.counter(first_block).flat_map(block)
    batches = batches.skip(skipped * len(shard.replica_ids))
    return (batches.map(with_draws) if draws else batches).repeat()


def evaluation_indices(shard: Shard, examples: int) -> tf.data.Dataset:
    """Return batches of indices and weights that cover every example once, then start again.

    Padding has the weight 0.
    """
    local = len(shard.replica_ids)

    def batch(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        positions = positions_at(shard, (number // local)[None])[number % local]
        indices = tf.cast(tf.minimum(positions, examples - 1), tf.int32)
        return indices, tf.cast(positions < examples, tf.float32)

    return tf.data.Dataset.range(shard.steps_to_cover(examples) * local).map(batch).repeat()


def _shuffles(examples: int, seed: int, first_epoch: tf.Tensor, count: int) -> tf.Tensor:
    def shuffle(epoch: tf.Tensor) -> tf.Tensor:
        return tf.random.experimental.stateless_shuffle(tf.range(examples), _key(seed, epoch))

    epochs = first_epoch + tf.range(count, dtype=tf.int64)
    return tf.reshape(tf.map_fn(shuffle, epochs, fn_output_signature=tf.int32), [-1])


def _key(first: int, second: tf.Tensor) -> tf.Tensor:
    return tf.stack([tf.constant(first, tf.int64), second])
