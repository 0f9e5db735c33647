import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.recipes.queue.DistributedPriorityQueue;
import org.apache.curator.framework.recipes.queue.DistributedQueue;
import org.apache.curator.framework.recipes.queue.QueueBase;
import org.apache.curator.framework.recipes.queue.QueueBuilder;
import org.apache.curator.framework.recipes.queue.QueueConsumer;
import org.apache.curator.framework.recipes.queue.QueueSerializer;
import org.apache.curator.framework.state.ConnectionState;

/** Every item must be consumed exactly once, unless Curator itself sent it again. */
abstract class Queues<Q extends QueueBase<String>> extends Recipe
        implements QueueConsumer<String>, QueueSerializer<String> {
    private static final int BACKLOG = 30;

    private final List<Q> queues = new ArrayList<>();
    private final Map<String, Integer> timesSent = new ConcurrentHashMap<>();
    private final Map<String, Integer> timesConsumed = new ConcurrentHashMap<>();
    private final Semaphore room = new Semaphore(BACKLOG, true);

    abstract Q build(QueueBuilder<String> builder);

    abstract void put(Q queue, String item) throws Exception;

    private Q open(CuratorFramework client) throws Exception {
        var queue = build(QueueBuilder.builder(client, this, this, path + "/items")
                .lockPath(path + "/locks")
                .putInBackground(false));
        queue.start();
        return queue;
    }

    @Override
    void prepare() throws Exception {
        for (var client : clients) {
            queues.add(open(client));
        }
    }

    @Override
    void step(int worker, int number) throws Exception {
        var item = worker + "-" + number;
        room.acquire();
        timesSent.put(item, 1 + retriesOf(() -> put(queues.get(worker), item)));
    }

    @Override
    void verify() throws Exception {
        // A consumer that missed the reply to taking an item's lock keeps that lock, unawares,
        // until its session ends. Such items are left for a new session to consume.
        var last = connect(0);
        eventually("only such items are left", () -> {
            var left = last.getChildren().forPath(path + "/items");
            Thread.sleep(1000);
            return left.size() <= disconnections.get()
                    && left.equals(last.getChildren().forPath(path + "/items"));
        });
        for (int worker = 0; worker < WORKERS; worker++) {
            queues.get(worker).close();
            clients.get(worker).close();
        }
        open(last);
        eventually("it is empty", () -> last.getChildren().forPath(path + "/items").isEmpty());
        check(timesConsumed.keySet().equals(timesSent.keySet()), "an item was lost or invented");
        timesConsumed.forEach((item, times) ->
                check(times <= timesSent.get(item), item + " was consumed " + times + " times"));
    }

    @Override
    public void consumeMessage(String item) {
        timesConsumed.merge(item, 1, Integer::sum);
        room.release();
    }

    @Override
    public void stateChanged(CuratorFramework client, ConnectionState state) {}

    @Override
    public byte[] serialize(String item) {
        return item.getBytes();
    }

    @Override
    public String deserialize(byte[] bytes) {
        return new String(bytes);
    }

    static class Plain extends Queues<DistributedQueue<String>> {
        @Override
        DistributedQueue<String> build(QueueBuilder<String> builder) {
            return builder.buildQueue();
        }

        @Override
        void put(DistributedQueue<String> queue, String item) throws Exception {
            queue.put(item);
        }
    }

    static class Priority extends Queues<DistributedPriorityQueue<String>> {
        @Override
        DistributedPriorityQueue<String> build(QueueBuilder<String> builder) {
            return builder.buildPriorityQueue(1);
        }

        @Override
        void put(DistributedPriorityQueue<String> queue, String item) throws Exception {
            queue.put(item, item.hashCode() % 5);
        }
    }
}
