import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.LongAdder;
import org.apache.zookeeper.CreateMode;
import org.apache.zookeeper.ZKUtil;
import org.apache.zookeeper.ZooDefs.Ids;
import org.apache.zookeeper.ZooKeeper;

/**
 * Pipelines setData or getData through ZooKeeper's own client, with a session on each server.
 *
 * <p>Arguments: set or get, keys, seconds of warm-up, seconds to measure, servers. It prints a line
 * at each end of the measurement, and its report once its input ends.
 */
public final class JavaLoad {
    private static final int DEPTH = 256;
    private static final byte[] VALUE = new byte[100];
    private static final LongAdder COMPLETED = new LongAdder();
    private static final Semaphore DRAINED = new Semaphore(0);
    private static volatile boolean running = true;
    private static boolean writes;
    private static String[] keys;

    public static void main(String[] arguments) throws Exception {
        writes = arguments[0].equals("set");
        keys = new String[Integer.parseInt(arguments[1])];
        ThreadLocalRandom.current().nextBytes(VALUE);
        List<ZooKeeper> sessions = new ArrayList<>();
        for (int i = 4; i < arguments.length; i++) {
            sessions.add(new ZooKeeper(arguments[i], 30_000, event -> {}));
        }
        ZooKeeper first = sessions.get(0);
        String root = first.create("/java-", null, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT_SEQUENTIAL);
        for (int i = 0; i < keys.length; i++) {
            keys[i] = root + "/key-" + i;
            first.create(keys[i], VALUE, Ids.OPEN_ACL_UNSAFE, CreateMode.PERSISTENT,
                (code, path, context, name) -> check(code == 0, code), null);
        }
        first.exists(root, false);
        for (ZooKeeper session : sessions) {
            session.sync(root, (code, path, context) -> check(code == 0, code), null);
            session.exists(root, false);
            for (int i = 0; i < DEPTH; i++) {
                send(session);
            }
        }

        pause(arguments[2]);
        System.out.println("measuring");
        long before = COMPLETED.sum(), began = System.nanoTime();
        pause(arguments[3]);
        long operations = COMPLETED.sum() - before, nanos = System.nanoTime() - began;
        System.out.println("measured");

        running = false;
        DRAINED.acquire(DEPTH * sessions.size());
        System.in.read();
        ZKUtil.deleteRecursive(first, root, 1000);
        for (ZooKeeper session : sessions) {
            session.close();
        }
        System.out.println("{\"operations\": " + operations + ", \"seconds\": " + nanos / 1e9 + "}");
    }

    private static void send(ZooKeeper session) {
        if (!running) {
            DRAINED.release();
            return;
        }
        String key = keys[ThreadLocalRandom.current().nextInt(keys.length)];
        if (writes) {
            session.setData(key, VALUE, -1,
                (code, path, context, stat) -> next(session, code == 0, code), null);
        } else {
            session.getData(key, false, (code, path, context, data, stat) ->
                next(session, java.util.Arrays.equals(data, VALUE), code), null);
        }
    }

    private static void next(ZooKeeper session, boolean right, int code) {
        check(right, code);
        COMPLETED.increment();
        send(session);
    }

    private static void check(boolean right, int code) {
        if (!right) {
            System.err.println("a wrong reply, with code " + code);
            Runtime.getRuntime().halt(1);
        }
    }

    private static void pause(String seconds) throws InterruptedException {
        Thread.sleep((long) (Double.parseDouble(seconds) * 1000));
    }
}
