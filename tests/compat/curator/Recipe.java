import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import org.apache.curator.RetryPolicy;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.zookeeper.ZooKeeper;
import org.apache.zookeeper.client.ConnectStringParser;
import org.apache.zookeeper.client.StaticHostProvider;

/** One recipe kept busy by a worker for each server, each with a session that starts there. */
abstract class Recipe {
    static final int WORKERS = 3;
    private static final Duration PATIENCE = Duration.ofSeconds(60);
    private static final int SESSION_MILLIS = 30_000;
    private static final ThreadLocal<AtomicInteger> RETRIES =
            ThreadLocal.withInitial(AtomicInteger::new);

    final List<CuratorFramework> clients = new ArrayList<>();
    final AtomicInteger disconnections = new AtomicInteger();
    final AtomicReference<Throwable> failure = new AtomicReference<>();
    /** The recipe's own node. */
    String path;

    private final AtomicIntegerArray steps = new AtomicIntegerArray(WORKERS);
    private final List<Thread> threads = new ArrayList<>();
    private final Lock turn = new ReentrantLock(true);
    private String servers;
    private volatile boolean stopping;

    void prepare() throws Exception {}

    abstract void step(int worker, int number) throws Exception;

    /** Runs once the workers have stopped. */
    void verify() throws Exception {}

    final void start(String servers, String name) throws Exception {
        this.servers = servers;
        path = "/" + name;
        for (int worker = 0; worker < WORKERS; worker++) {
            clients.add(connect(worker));
        }
        prepare();
        for (int worker = 0; worker < WORKERS; worker++) {
            int own = worker;
            var thread = new Thread(() -> guarded(() -> work(own)));
            threads.add(thread);
            thread.start();
        }
    }

    private void work(int worker) throws Exception {
        while (!stopping) {
            step(worker, steps.get(worker));
            steps.incrementAndGet(worker);
            Thread.sleep(10);
        }
    }

    final void awaitSteps(int more) throws Exception {
        var before = new int[WORKERS];
        Arrays.setAll(before, steps::get);
        for (int worker = 0; worker < WORKERS; worker++) {
            int own = worker;
            eventually("worker " + own + " goes on", () -> steps.get(own) >= before[own] + more);
        }
    }

    final void finish() throws Exception {
        stopping = true;
        eventually("the workers stop", () -> threads.stream().noneMatch(Thread::isAlive));
        verify();
    }

    final String summary() {
        return "steps=" + steps + " disconnections=" + disconnections;
    }

    final CuratorFramework connect(int firstServer) throws Exception {
        var addresses = new ConnectStringParser(servers).getServerAddresses();
        // The provider shuffles, but with one seed the rotations still differ in every place.
        Collections.rotate(addresses, firstServer);
        RetryPolicy forever = (count, elapsed, sleeper) -> {
            RETRIES.get().incrementAndGet();
            return true;
        };
        var client = CuratorFrameworkFactory.builder()
                .connectString(servers)
                .sessionTimeoutMs(SESSION_MILLIS)
                .connectionTimeoutMs(SESSION_MILLIS)
                .retryPolicy(forever)
                .zookeeperFactory((hosts, timeout, watcher, readOnly) -> new ZooKeeper(
                        hosts, timeout, watcher, readOnly, new StaticHostProvider(addresses, 1)))
                .build();
        client.getConnectionStateListenable().addListener((source, state) -> {
            if (state == ConnectionState.SUSPENDED) {
                disconnections.incrementAndGet();
            }
            guarded(() -> check(state != ConnectionState.LOST, "a session was lost"));
        });
        client.start();
        client.blockUntilConnected();
        return client;
    }

    /** For a step that involves every client, and so runs alone. */
    final void inTurn(Action action) throws Exception {
        turn.lock();
        try {
            action.run();
        } finally {
            turn.unlock();
        }
    }

    /** How often Curator repeated a request of the action, not knowing if it had taken effect. */
    static int retriesOf(Action action) throws Exception {
        int before = RETRIES.get().get();
        action.run();
        return RETRIES.get().get() - before;
    }

    /** Keeps the recipe's first failure, from whichever thread, and does nothing after it. */
    final void guarded(Action action) {
        try {
            if (failure.get() == null) {
                action.run();
            }
        } catch (Exception | AssertionError error) {
            failure.compareAndSet(null, error);
        }
    }

    final void eventually(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        while (!condition.call()) {
            check(failure.get() == null && System.nanoTime() < deadline, "gave up before " + what);
            Thread.sleep(20);
        }
    }

    static void check(boolean holds, String complaint) {
        if (!holds) {
            throw new AssertionError(complaint);
        }
    }

    interface Action {
        void run() throws Exception;
    }
}
