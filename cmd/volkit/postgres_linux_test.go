package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/mount/mounttest"
)

// postgres runs Debian's PostgreSQL as its own user, on a unix socket in the rig's folder and on no port.
type postgres struct {
	*rig
	programs string
	sockets  string
	user     syscall.Credential
}

func (r *rig) postgres() *postgres {
	found, err := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	require.NoError(r, err)
	account, err := user.Lookup("postgres")
	if err != nil || len(found) == 0 {
		mounttest.Skip(r, "Debian's package postgresql is not installed")
	}
	uid, err := strconv.ParseUint(account.Uid, 10, 32)
	require.NoError(r, err)
	gid, err := strconv.ParseUint(account.Gid, 10, 32)
	require.NoError(r, err)

	db := &postgres{
		rig:      r,
		programs: filepath.Dir(found[0]),
		sockets:  filepath.Join(r.dir, "sockets"),
		user:     syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)},
	}
	require.NoError(r, os.Chmod(r.dir, 0o711)) // as /var/lib is, above a real root
	require.NoError(r, os.Mkdir(db.sockets, 0o700))
	if err := os.Chown(db.sockets, int(uid), int(gid)); err != nil {
		mounttest.Skip(r, "cannot act as another user: "+err.Error())
	}
	return db
}

func (db *postgres) program(name string, args ...string) *process {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	db.Cleanup(cancel)
	p := &process{Cmd: exec.CommandContext(ctx, filepath.Join(db.programs, name), args...), r: db.rig}
	p.SysProcAttr = &syscall.SysProcAttr{Credential: &db.user}
	p.Env = []string{"PGHOST=" + db.sockets, "LC_ALL=C"}
	p.Dir = "/"
	p.Stdout = &p.stdout
	p.Stderr = &p.stderr
	return p
}

// acquire returns the data directory, which is one level down because initdb refuses a folder with a lost+found.
func (db *postgres) acquire() string {
	return filepath.Join(db.ok("acquire", "db", "data", "--user", fmt.Sprintf("%d:%d", db.user.Uid, db.user.Gid)), "cluster")
}

// start returns the server once it takes queries.
func (db *postgres) start(data string) *process {
	server := db.program("postgres", "-D", data, "-k", db.sockets, "-c", "listen_addresses=", "-c", "shared_buffers=8MB").start()
	db.Cleanup(func() {
		if server.Process.Signal(syscall.SIGQUIT) == nil { // unlike a kill, this ends its children too
			db.Log(server.wait().stderr)
		}
	})
	db.until("PostgreSQL to start", func() bool { return db.psql("SELECT").start().wait().status == 0 })
	return server
}

func (db *postgres) stop(server *process) (log string) {
	res := server.signal(syscall.SIGINT).wait()
	require.Zero(db, res.status, res.stderr)
	return res.stderr
}

func (db *postgres) psql(statement string) *process {
	return db.program("psql", "--no-psqlrc", "--tuples-only", "--no-align", "--command", statement)
}

func (db *postgres) query(statement string) string {
	db.Helper()
	res := db.psql(statement).start().wait()
	require.Zero(db, res.status, res.stderr)
	return strings.TrimSpace(res.stdout)
}

func (db *postgres) count() int {
	db.Helper()
	n, err := strconv.Atoi(db.query("SELECT count(*) FROM log"))
	require.NoError(db, err)
	return n
}

// insertForever commits the rows 1, 2, 3 and so on, one at a time.
const insertForever = `DO $$ BEGIN FOR id IN 1..2000000000 LOOP INSERT INTO log VALUES (id, md5(id::text)); COMMIT; END LOOP; END $$`

func TestPostgresIsRolledBackToASnapshotTakenUnderLoad(t *testing.T) {
	t.Parallel()
	for _, plugin := range []string{"image", "csi"} {
		t.Run(plugin, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, mounttest.KernelWithDisks(t))
			db := r.postgres()
			var flags []string
			if plugin == "csi" {
				_, flags = r.serveImages()
			}
			withDriver := func(args ...string) { r.ok(append(args, flags...)...) }
			withDriver("create", "data", "--size", "160Mi")
			data := db.acquire()
			// The snapshot's freeze has to flush what --no-sync leaves in memory.
			made := db.program("initdb", "-D", data, "--auth=peer", "--data-checksums", "--wal-segsize=1", "--no-sync").start().wait()
			require.Zero(t, made.status, made.stderr)
			server := db.start(data)
			db.query("CREATE TABLE log (id int PRIMARY KEY, digest text NOT NULL)")

			writer := db.psql(insertForever).start()
			r.until("rows to be written", func() bool { return db.count() >= 100 })
			least := db.count()
			withDriver("snapshot", "create", "data", "busy")
			most := db.count() + 1 // one may be on disk and not yet visible
			r.until("rows that the snapshot cannot have", func() bool { return db.count() > most })

			r.refuses("db", append([]string{"rollback", "data", "busy"}, flags...)...)
			db.stop(server)
			writer.wait()
			r.ok("release", "db")
			withDriver("rollback", "data", "busy")

			server = db.start(db.acquire())
			rows := db.count()
			assert.GreaterOrEqual(t, rows, least, "rows that were committed before the snapshot are lost")
			assert.LessOrEqual(t, rows, most, "rows from after the snapshot are there")
			assert.Equal(t, fmt.Sprintf("1|%d|t", rows), db.query("SELECT min(id), max(id), bool_and(digest = md5(id::text)) FROM log"))
			db.query("INSERT INTO log VALUES (0, '')")
			assert.Contains(t, db.stop(server), "automatic recovery in progress", "the snapshot is of a running server")
			r.ok("release", "db")
		})
	}
}
