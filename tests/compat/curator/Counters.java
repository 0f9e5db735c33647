import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicLong;
import org.apache.curator.framework.recipes.shared.SharedCount;
import org.apache.curator.retry.RetryNTimes;

/** No value may be handed out twice, and no increment may be lost. */
abstract class Counters extends Recipe {
    private final Set<Long> values = ConcurrentHashMap.newKeySet();
    /** Each of these may have been an increment that took effect without its client knowing. */
    private final AtomicInteger retries = new AtomicInteger();

    /** Tries once to add one, and gives the new value, or null if another came first. */
    abstract Long increment(int worker) throws Exception;

    abstract long read(int worker) throws Exception;

    @Override
    void step(int worker, int number) throws Exception {
        eventually("an increment succeeds", () -> {
            var value = new Long[1];
            retries.addAndGet(retriesOf(() -> value[0] = increment(worker)));
            check(value[0] == null || values.add(value[0]), value[0] + " was handed out twice");
            return value[0] != null;
        });
    }

    @Override
    void verify() throws Exception {
        long last = values.stream().max(Long::compare).orElseThrow();
        check(last <= values.size() + retries.get(), values.size() + " increments made " + last);
        for (int worker = 0; worker < WORKERS; worker++) {
            int own = worker;
            eventually("a client reads " + last, () -> read(own) == last);
        }
    }

    static class Atomic extends Counters {
        private DistributedAtomicLong counter(int worker) {
            return new DistributedAtomicLong(clients.get(worker), path, new RetryNTimes(0, 0));
        }

        @Override
        Long increment(int worker) throws Exception {
            var outcome = counter(worker).increment();
            return outcome.succeeded() ? outcome.postValue() : null;
        }

        @Override
        long read(int worker) throws Exception {
            return counter(worker).get().postValue();
        }
    }

    static class Shared extends Counters {
        private final List<SharedCount> counts = new ArrayList<>();

        @Override
        void prepare() throws Exception {
            for (var client : clients) {
                var count = new SharedCount(client, path, 0);
                count.start();
                counts.add(count);
            }
        }

        @Override
        Long increment(int worker) throws Exception {
            var before = counts.get(worker).getVersionedValue();
            int after = before.getValue() + 1;
            return counts.get(worker).trySetCount(before, after) ? Long.valueOf(after) : null;
        }

        @Override
        long read(int worker) {
            return counts.get(worker).getCount();
        }
    }
}
