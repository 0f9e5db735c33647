import java.util.ArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorCompletionService;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.recipes.barriers.DistributedBarrier;
import org.apache.curator.framework.recipes.barriers.DistributedDoubleBarrier;
import org.apache.zookeeper.KeeperException;

/** Nobody may pass a barrier early, and everybody must pass it in the end. */
abstract class Barriers extends Recipe {
    private final ExecutorService pool = Executors.newCachedThreadPool();

    /** Runs a part for each client at once, until all have ended or one has thrown. */
    final void everybody(Part part) throws Exception {
        var ended = new ExecutorCompletionService<Void>(pool);
        var running = new ArrayList<Future<Void>>();
        for (int member = 0; member < WORKERS; member++) {
            int own = member;
            running.add(ended.submit(() -> {
                part.run(own);
                return null;
            }));
        }
        try {
            for (int count = 0; count < WORKERS; count++) {
                ended.take().get();
            }
        } finally {
            running.forEach(future -> future.cancel(true));
        }
    }

    interface Part {
        void run(int member) throws Exception;
    }

    static class Single extends Barriers {
        @Override
        void step(int worker, int number) throws Exception {
            var node = path + "/" + worker;
            var lifted = new AtomicBoolean();
            // Setting it through each client makes sure that each one's server has it.
            everybody(member -> new DistributedBarrier(clients.get(member), node).setBarrier());
            everybody(member -> {
                var barrier = new DistributedBarrier(clients.get(member), node);
                if (member == worker) {
                    Thread.sleep(30);
                    lifted.set(true);
                    barrier.removeBarrier();
                }
                barrier.waitOnBarrier();
                check(lifted.get(), "a client passed a barrier that was still set");
            });
        }
    }

    static class Twofold extends Barriers {
        @Override
        void step(int worker, int number) throws Exception {
            // Curator's double barrier gives up when a connection is lost. Then all start anew.
            for (int attempt = 0; ; attempt++) {
                try {
                    meet(path + "/" + worker + "-" + number + "-" + attempt);
                    return;
                } catch (ExecutionException error) {
                    if (!(error.getCause() instanceof KeeperException)) {
                        throw error;
                    }
                    int failures = attempt + 1;
                    eventually("a disconnection explains " + error,
                            () -> disconnections.get() >= failures);
                }
            }
        }

        private void meet(String node) throws Exception {
            var entering = new AtomicInteger();
            var leaving = new AtomicInteger();
            everybody(member -> {
                var barrier = new DistributedDoubleBarrier(clients.get(member), node, WORKERS);
                Thread.sleep(15 * member);
                entering.incrementAndGet();
                barrier.enter();
                check(entering.get() == WORKERS, "a member entered before all had come");
                Thread.sleep(15 * member);
                leaving.incrementAndGet();
                barrier.leave();
                check(leaving.get() == WORKERS, "a member left before all were done");
            });
        }
    }
}
