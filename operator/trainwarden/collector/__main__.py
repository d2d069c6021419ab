"""`python -m trainwarden.collector`"""

import os
import signal

if __name__ == "__main__":
    # Before the slow imports: PID 1 drops a signal that it has no handler for, and the pod would linger.
    # There is nothing to finish, and a thread stuck on a dead mount would hold up an orderly exit.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    from trainwarden.collector.service import main

    main()
