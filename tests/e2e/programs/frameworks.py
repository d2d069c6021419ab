"""Fits y = 3x across two workers that each see half of the data. The argument names the framework."""

import os
import sys


def pytorch():
    import torch

    torch.distributed.init_process_group("gloo")
    rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(100):
        optimizer.zero_grad()
        (model(torch.ones(1)) - target(rank)).square().sum().backward()
        optimizer.step()
    torch.distributed.destroy_process_group()
    return world, model.module.weight.item()


def accelerate():
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator()
    linear = torch.nn.Linear(1, 1, bias=False)
    model, optimizer = accelerator.prepare(linear, torch.optim.SGD(linear.parameters(), lr=0.1))
    for _ in range(100):
        optimizer.zero_grad()
        accelerator.backward((model(torch.ones(1)) - target(accelerator.process_index)).square().sum())
        optimizer.step()
    world = accelerator.num_processes
    accelerator.end_training()
    return world, linear.weight.item()


def tensorflow():
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)
    y = target(strategy.cluster_resolver.task_id)
    step = tf.function(lambda: strategy.run(lambda: weight.assign_sub(0.2 * (weight - y))))
    for _ in range(100):
        step()
    return strategy.num_replicas_in_sync, float(weight.numpy())


def jax():
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    rank = int(os.environ["JAX_PROCESS_ID"])
    jax.distributed.initialize(num_processes=int(os.environ["JAX_NUM_PROCESSES"]), process_id=rank)
    gradient = jax.grad(lambda weight, y: (weight - y) ** 2)
    step = jax.pmap(lambda weight, y: weight - 0.1 * jax.lax.pmean(gradient(weight, y), "workers"), "workers")
    weight = jnp.zeros(1)
    for _ in range(100):
        weight = step(weight, jnp.array([target(rank)]))
    return jax.process_count(), float(weight.addressable_data(0).sum())


def target(rank):
    """Only the average of both workers' gradients leads to 3."""
    return (2.0, 4.0)[rank]


if __name__ == "__main__":
    world, weight = globals()[sys.argv[1]]()
    print(f"world {world} weight {weight:.2f}", flush=True)
