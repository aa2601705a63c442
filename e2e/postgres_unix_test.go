//go:build e2e && unix

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/testutil"
)

// A postgresServer is a real PostgreSQL server on loopback, with its files in a temporary directory.
type postgresServer struct {
	url, directory string
	binDirectory   string
	port           int
	process        *exec.Cmd
}

// findPostgresBinaries finds Debian's PostgreSQL, or else installs conda-forge's.
func findPostgresBinaries(t *testing.T) string {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	return filepath.Join(installOnce(t, "postgresql", []byte("postgresql"), func(directory string) {
		runCommand(t, nil, "micromamba", "create", "--yes", "--quiet", "--prefix", filepath.Join(directory, "env"), "--channel",
			"conda-forge", "postgresql")
	}), "env", "bin")
}

// nobodyID is the UID and GID under which PostgreSQL runs when the tests run as root, which PostgreSQL does not allow.
const nobodyID = 65534

func (p *postgresServer) newCommand(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.binDirectory, name), args...)
	cmd.Dir = p.directory
	if os.Getuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	}
	return cmd
}

// findFreePort returns a port below the ephemeral range, so that no outgoing connection can bind it while its server restarts.
func findFreePort() int {
	for {
		port := 10_000 + rand.IntN(20_000)
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil && listener.Close() == nil {
			return port
		}
	}
}

func startPostgres(t *testing.T) *postgresServer {
	p := &postgresServer{binDirectory: findPostgresBinaries(t), directory: testutil.Must(os.MkdirTemp("", "postgres")),
		port: findFreePort()}
	p.url = fmt.Sprintf("postgres://llamada@127.0.0.1:%d/postgres?sslmode=disable", p.port)
	t.Cleanup(func() {
		p.crash()
		if t.Failed() {
			log, _ := os.ReadFile(filepath.Join(p.directory, "log")) // the file is missing if the server never started
			t.Logf("%s", log[max(0, len(log)-4000):])
		}
		_ = os.RemoveAll(p.directory) // a failure leaves only a temporary directory
	})
	if os.Getuid() == 0 {
		requireNoError(t, os.Chown(p.directory, nobodyID, nobodyID))
	}
	output, err := p.newCommand("initdb", "--no-sync", "--auth", "trust", "--username", "llamada", "--encoding", "UTF8",
		"data").CombinedOutput()
	if err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	p.start(t)
	return p
}

func (p *postgresServer) start(t *testing.T) {
	log := testutil.Must(os.OpenFile(filepath.Join(p.directory, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer log.Close()
	p.process = p.newCommand("postgres", "-D", "data", "-h", "127.0.0.1", "-p", fmt.Sprint(p.port), "-k", "")
	p.process.Stderr = log
	requireNoError(t, p.process.Start())
	testutil.WaitUntil(t, time.Minute, "PostgreSQL to start", func() bool {
		return p.newCommand("pg_isready", "--dbname", p.url).Run() == nil
	})
}

// crash stops the server without a checkpoint, so that the next start recovers from the write-ahead log.
func (p *postgresServer) crash() {
	if p.process != nil {
		_ = p.process.Process.Signal(syscall.SIGQUIT) // fails only if the process has exited
		_ = p.process.Wait()
		p.process = nil
	}
}
