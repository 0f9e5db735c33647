/* Exercises an ensemble through libzookeeper_mt. Usage: client FIRST_SERVER OTHER_SERVER.
 * It prints a line as each stage passes, and waits for FIRST_SERVER to be killed when it asks. */

#define THREADED
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <zookeeper/zookeeper.h>

enum { WAIT_SECONDS = 30, SESSION_MS = 30000, PIPELINED = 500, TEXT = 128 };

#define EXPECT(actual, expected) expect((actual), (expected), #actual, __LINE__)
#define EXPECT_TEXT(actual, expected) EXPECT(strcmp((actual), (expected)), 0)
#define OPEN (&ZOO_OPEN_ACL_UNSAFE)

/* What a callback hands to the main thread. */
struct mailbox {
    sem_t filled;
    int code;
    char path[TEXT];
};

static void expect(long long actual, long long expected, const char *what, int line) {
    if (actual != expected) {
        printf("line %d: %s is %lld, not %lld\n", line, what, actual, expected);
        exit(1);
    }
}

static struct mailbox *new_mailbox(void) {
    struct mailbox *box = calloc(1, sizeof *box);
    sem_init(&box->filled, 0, 0);
    return box;
}

static int collect(struct mailbox *box) {
    struct timespec deadline = {.tv_sec = time(NULL) + WAIT_SECONDS};
    return sem_timedwait(&box->filled, &deadline) == 0 ? box->code : ZOPERATIONTIMEOUT;
}

static void on_done(int code, const void *context) {
    struct mailbox *box = (struct mailbox *)context;
    box->code = code;
    sem_post(&box->filled);
}

static void on_session(zhandle_t *zk, int type, int state, const char *path, void *box) {
    if (type == ZOO_SESSION_EVENT && state != ZOO_CONNECTING_STATE) on_done(state, box);
}

static void on_node(zhandle_t *zk, int type, int state, const char *path, void *box) {
    if (type == ZOO_SESSION_EVENT) return;
    snprintf(((struct mailbox *)box)->path, TEXT, "%s", path);
    on_done(type, box);
}

static zhandle_t *open_session(const char *servers, const clientid_t *id, int expected_state) {
    struct mailbox *box = new_mailbox();
    zhandle_t *zk = zookeeper_init(servers, on_session, SESSION_MS, id, box, 0);
    EXPECT(collect(box), expected_state);
    return zk;
}

static int create(zhandle_t *zk, const char *path, const struct ACL_vector *acl, int mode) {
    return zoo_create(zk, path, "", 0, acl, mode, NULL, 0);
}

static void synchronous_calls(zhandle_t *zk) {
    char text[TEXT] = "";
    int length = TEXT;
    struct Stat stat;
    struct String_vector names;
    EXPECT(zoo_create(zk, "/s", NULL, -1, OPEN, 0, NULL, 0), ZOK);
    EXPECT(zoo_get(zk, "/s", 0, text, &length, &stat), ZOK);
    EXPECT(length, -1);
    EXPECT(create(zk, "/s", OPEN, 0), ZNODEEXISTS);
    EXPECT(zoo_set2(zk, "/s", "value", 5, 0, &stat), ZOK);
    EXPECT(stat.version, 1);
    EXPECT(zoo_set(zk, "/s", "stale", 5, 0), ZBADVERSION);
    length = TEXT;
    EXPECT(zoo_get(zk, "/s", 0, text, &length, &stat), ZOK);
    EXPECT_TEXT(text, "value");
    EXPECT(zoo_create2(zk, "/s/n", "", 0, OPEN, ZOO_EPHEMERAL_SEQUENTIAL, text, TEXT, &stat), ZOK);
    EXPECT_TEXT(text, "/s/n0000000000");
    EXPECT(stat.ephemeralOwner, zoo_client_id(zk)->client_id);
    EXPECT(create(zk, "/s/container", OPEN, ZOO_CONTAINER), ZOK);
    EXPECT(zoo_create_ttl(zk, "/s/t", "", 0, OPEN, ZOO_PERSISTENT_WITH_TTL, 600000, NULL, 0), ZOK);
    EXPECT(zoo_get_children2(zk, "/s", 0, &names, &stat), ZOK);
    EXPECT(names.count, 3);
    EXPECT(stat.cversion, 3);
    EXPECT(zoo_delete(zk, "/s", -1), ZNOTEMPTY);
    EXPECT(zoo_delete(zk, text, 0), ZOK);
    EXPECT(zoo_exists(zk, text, 0, &stat), ZNONODE);
}

static void on_set(int code, const struct Stat *stat, const void *version) {
    EXPECT(code, ZOK);
    EXPECT(stat->version, (long)version);
}

static void on_get(int code, const char *data, int length, const struct Stat *stat,
                   const void *version) {
    on_set(code, stat, version);
    EXPECT(length, sizeof version);
    EXPECT(memcmp(data, &version, sizeof version), 0);
}

static void on_synced(int code, const char *path, const void *box) { on_done(code, box); }

/* Each read must see the write before it, and not the one after it. */
static void asynchronous_calls(zhandle_t *zk) {
    struct mailbox *box = new_mailbox();
    EXPECT(create(zk, "/a", OPEN, 0), ZOK);
    for (long n = 1; n <= PIPELINED; n++) {
        EXPECT(zoo_aset(zk, "/a", (char *)&n, sizeof n, n - 1, on_set, (void *)n), ZOK);
        EXPECT(zoo_aget(zk, "/a", 0, on_get, (void *)n), ZOK);
    }
    EXPECT(zoo_async(zk, "/a", on_synced, box), ZOK);
    EXPECT(collect(box), ZOK);
    EXPECT(zoo_adelete(zk, "/a", PIPELINED, on_done, box), ZOK);
    EXPECT(collect(box), ZOK);
}

static void watches(zhandle_t *zk, zhandle_t *other) {
    struct mailbox *box = new_mailbox();
    struct String_vector names;
    EXPECT(zoo_wexists(zk, "/w", on_node, box, NULL), ZNONODE);
    EXPECT(create(other, "/w", OPEN, 0), ZOK);
    EXPECT(collect(box), ZOO_CREATED_EVENT);
    EXPECT(zoo_wget_children(zk, "/w", on_node, box, &names), ZOK);
    EXPECT(create(other, "/w/child", OPEN, 0), ZOK);
    EXPECT(collect(box), ZOO_CHILD_EVENT);
    EXPECT_TEXT(box->path, "/w");
    EXPECT(zoo_wexists(zk, "/w/child", on_node, box, NULL), ZOK);
    EXPECT(zoo_delete(other, "/w/child", -1), ZOK);
    EXPECT(collect(box), ZOO_DELETED_EVENT);
    EXPECT_TEXT(box->path, "/w/child");
}

static void multi(zhandle_t *zk) {
    zoo_op_t ops[3];
    zoo_op_result_t results[3];
    char path[TEXT];
    struct Stat stat;
    zoo_create_op_init(&ops[0], "/m", "", 0, OPEN, 0, path, TEXT);
    zoo_set_op_init(&ops[1], "/m", "x", 1, 0, &stat);
    zoo_check_op_init(&ops[2], "/m", 0);
    EXPECT(zoo_multi(zk, 3, ops, results), ZBADVERSION);
    EXPECT(results[2].err, ZBADVERSION);
    EXPECT(zoo_exists(zk, "/m", 0, NULL), ZNONODE);
    zoo_check_op_init(&ops[2], "/m", 1);
    EXPECT(zoo_multi(zk, 3, ops, results), ZOK);
    EXPECT_TEXT(path, "/m");
    EXPECT(stat.version, 1);
    EXPECT(stat.mzxid, stat.czxid);
}

static void authentication(zhandle_t *zk, zhandle_t *other) {
    struct mailbox *box = new_mailbox();
    struct ACL_vector acl;
    struct Stat stat;
    EXPECT(create(zk, "/own", &ZOO_CREATOR_ALL_ACL, 0), ZINVALIDACL);
    EXPECT(zoo_add_auth(zk, "digest", "alice:a", 7, on_done, box), ZOK);
    EXPECT(collect(box), ZOK);
    EXPECT(create(zk, "/own", &ZOO_CREATOR_ALL_ACL, 0), ZOK);
    EXPECT(zoo_get_acl(zk, "/own", &acl, &stat), ZOK);
    EXPECT(acl.count, 1);
    EXPECT_TEXT(acl.data[0].id.scheme, "digest");
    EXPECT(zoo_set(other, "/own", "", 0, -1), ZNOAUTH);
}

/* The session keeps its id, ephemeral node, watch and identity on its next server. */
static void reconnection(zhandle_t *zk, zhandle_t *other, const char *other_server) {
    struct mailbox *box = new_mailbox();
    clientid_t id = *zoo_client_id(zk);
    struct Stat stat;
    EXPECT(create(zk, "/e", OPEN, ZOO_EPHEMERAL), ZOK);
    EXPECT(zoo_wexists(zk, "/e", on_node, box, NULL), ZOK);
    puts("kill the first server");
    EXPECT(collect((struct mailbox *)zoo_get_context(zk)), ZOO_CONNECTED_STATE);
    EXPECT(zoo_client_id(zk)->client_id, id.client_id);
    EXPECT(zoo_set(zk, "/own", "", 0, -1), ZOK);
    EXPECT(zoo_set2(other, "/e", "", 0, -1, &stat), ZOK);
    EXPECT(stat.ephemeralOwner, id.client_id);
    EXPECT(collect(box), ZOO_CHANGED_EVENT);

    EXPECT(zoo_wexists(other, "/e", on_node, box, NULL), ZOK);
    EXPECT(zookeeper_close(zk), ZOK);
    EXPECT(collect(box), ZOO_DELETED_EVENT);
    open_session(other_server, &id, ZOO_EXPIRED_SESSION_STATE);
}

int main(int argc, char **argv) {
    char both[TEXT];
    EXPECT(argc, 3);
    setlinebuf(stdout);
    zoo_set_debug_level(ZOO_LOG_LEVEL_ERROR);
    zoo_deterministic_conn_order(1);
    snprintf(both, TEXT, "%s,%s", argv[1], argv[2]);
    zhandle_t *zk = open_session(both, NULL, ZOO_CONNECTED_STATE);
    zhandle_t *other = open_session(argv[2], NULL, ZOO_CONNECTED_STATE);
    synchronous_calls(zk);
    puts("synchronous calls");
    asynchronous_calls(zk);
    puts("asynchronous calls");
    watches(zk, other);
    puts("watches");
    multi(zk);
    puts("multi");
    authentication(zk, other);
    puts("authentication");
    reconnection(zk, other, argv[2]);
    puts("reconnection");
    return zookeeper_close(other);
}
