import gc

# By default, a process that traces graphs spends a fifth of its time collecting garbage.
gc.set_threshold(100_000)
