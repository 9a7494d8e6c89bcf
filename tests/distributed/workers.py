"""Runs tests in processes that have several devices, started once and kept for the next test."""

import importlib
import multiprocessing
import os
import tempfile
import traceback
from datetime import timedelta
from functools import wraps
from multiprocessing.connection import wait

import pytest

DEVICES = 4
_PATIENCE = 600  # only so that a deadlock ends


def _serve(pipe, start, *arguments):
    start(*arguments)
    while request := pipe.recv():
        module, name, keywords = request
        try:
            getattr(importlib.import_module(module), name).__wrapped__(**keywords)
            pipe.send(None)
        except BaseException:
            pipe.send(traceback.format_exc())


class Workers:
    """A decorator for a test that all of `count` processes run together."""

    def __init__(self, start, count, preload=()):
        self.start, self.count, self.preload = start, count, list(preload)
        self.processes, self.pipes = [], []

    def _open(self):
        # Forking after the imports spares each process several seconds.
        forks = self.preload and "forkserver" in multiprocessing.get_all_start_methods()
        context = multiprocessing.get_context("forkserver" if forks else "spawn")
        if forks:
            context.set_forkserver_preload(self.preload)
        self.folder, self.lock = tempfile.TemporaryDirectory(), context.Lock()
        for rank in range(self.count):
            ours, theirs = context.Pipe()
            arguments = (theirs, self.start, rank, self.folder.name, self.lock)
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)
            theirs.close()

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()
        if self.processes:
            self.folder.cleanup()
        self.processes, self.pipes = [], []

    def _failure(self):
        waiting = list(self.pipes)
        while waiting:
            ready = wait(waiting, _PATIENCE)
            if not ready:
                return "the workers are deadlocked"
            for pipe in ready:
                waiting.remove(pipe)
                try:
                    if failure := pipe.recv():
                        return f"in worker {self.pipes.index(pipe)}: {failure}"
                except EOFError:
                    return "a worker died"
        return None

    def __call__(self, test):
        @wraps(test)
        def remote(**keywords):
            if not self.processes:
                self._open()
            for pipe in self.pipes:
                pipe.send((test.__module__, test.__name__, keywords))
            if failure := self._failure():
                if self.count > 1:  # the others may be waiting in a collective
                    self.close()
                pytest.fail(failure, pytrace=False)

        return remote


def _start_torch(rank, folder, lock):
    import torch

    from xploss._compiler import cache

    def in_turn(*arguments, binary=cache.binary):
        with lock:  # the first rank compiles a kernel, and the others find it on disk
            return binary(*arguments)

    cache.binary = in_turn
    torch.set_num_threads(1)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", loopback())
    torch.distributed.init_process_group(
        "gloo",
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=DEVICES,
        timeout=timedelta(seconds=_PATIENCE),
    )


def loopback():
    import socket

    return next(name for _, name in socket.if_nameindex() if name.startswith("lo"))


def _start_jax(*_):
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", DEVICES)
    jax.config.update("jax_disable_most_optimizations", True)


on_ranks = Workers(
    _start_torch,
    DEVICES,
    [
        "pytest",
        "torch.distributed.fsdp",
        "torch._dynamo",
        "xploss._backends.torch.sharded",
        "xploss._kernels.cpu",
    ],
)
on_devices = Workers(_start_jax, 1)
