import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.leader.LeaderSelector;
import org.apache.curator.framework.recipes.leader.LeaderSelectorListener;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreV2;
import org.apache.curator.framework.state.ConnectionState;

/** Recipes that admit only so many at once. No session is lost, so the limit holds throughout. */
abstract class Locks extends Recipe {
    private final int capacity;
    private final AtomicInteger taken = new AtomicInteger();
    private final AtomicInteger holders = new AtomicInteger();
    private volatile boolean wasShared;

    Locks(int capacity) {
        this.capacity = capacity;
    }

    final void occupy(int places) throws InterruptedException {
        int now = taken.addAndGet(places);
        check(now <= capacity, now + " of " + capacity + " places were taken");
        if (holders.incrementAndGet() > 1) {
            wasShared = true;
        }
        Thread.sleep(30);
        holders.decrementAndGet();
        taken.addAndGet(-places);
    }

    final void occupy(InterProcessLock lock, int places) throws Exception {
        lock.acquire();
        occupy(places);
        lock.release();
    }

    @Override
    void verify() {
        check(capacity == 1 || wasShared, "there was never more than one holder");
    }

    static class Mutex extends Locks {
        Mutex() {
            super(1);
        }

        @Override
        void step(int worker, int number) throws Exception {
            occupy(new InterProcessMutex(clients.get(worker), path), 1);
        }
    }

    static class ReadWrite extends Locks {
        ReadWrite() {
            super(WORKERS);
        }

        @Override
        void step(int worker, int number) throws Exception {
            var lock = new InterProcessReadWriteLock(clients.get(worker), path);
            if ((worker + number) % 4 == 0) {
                occupy(lock.writeLock(), WORKERS);
            } else {
                occupy(lock.readLock(), 1);
            }
        }
    }

    static class Semaphore extends Locks {
        private static final int LEASES = 2;

        Semaphore() {
            super(LEASES);
        }

        @Override
        void step(int worker, int number) throws Exception {
            var semaphore = new InterProcessSemaphoreV2(clients.get(worker), path, LEASES);
            try (var lease = semaphore.acquire()) {
                // Taking a lease needs several round trips, and the holders must overlap.
                for (int turn = 0; turn < 4; turn++) {
                    occupy(1);
                }
            }
        }
    }

    static class Latch extends Locks {
        Latch() {
            super(1);
        }

        @Override
        void step(int worker, int number) throws Exception {
            try (var latch = new LeaderLatch(clients.get(worker), path)) {
                latch.start();
                latch.await();
                occupy(1);
            }
        }
    }

    static class Selector extends Locks {
        private final AtomicIntegerArray terms = new AtomicIntegerArray(WORKERS);

        Selector() {
            super(1);
        }

        @Override
        void prepare() {
            for (var client : clients) {
                var selector = new LeaderSelector(client, path, new LeaderSelectorListener() {
                    @Override
                    public void takeLeadership(CuratorFramework leader) {
                        guarded(() -> occupy(1));
                        terms.incrementAndGet(clients.indexOf(client));
                    }

                    @Override
                    public void stateChanged(CuratorFramework source, ConnectionState state) {}
                });
                selector.autoRequeue();
                selector.start();
            }
        }

        @Override
        void step(int worker, int number) throws Exception {
            int before = terms.get(worker);
            eventually("worker " + worker + " leads again", () -> terms.get(worker) > before);
        }
    }
}
