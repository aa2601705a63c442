package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/llamada/llamada/internal/tools/sandbox"
	"github.com/llamada/llamada/internal/tools/sandbox/guest"
	"github.com/llamada/llamada/internal/tools/sandbox/sandboxtest"
)

// TestMain runs the test binary as a guest if its first argument says so.
func TestMain(m *testing.M) {
	switch append(os.Args, "")[1] {
	case "guest":
		guest.Main(os.Args[2:])
	case "confined":
		tryForbiddenSyscalls()
	}
	os.Exit(m.Run())
}

// tryForbiddenSyscalls makes the system calls that a compromised interpreter might, and prints their errors.
func tryForbiddenSyscalls() {
	fmt.Println(guest.Confine(64<<20, 10))
	_, openErr := syscall.Open(os.Args[0], syscall.O_RDONLY, 0)
	_, socketErr := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	_, privateMapErr := syscall.Mmap(-1, 0, 1<<30, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	_, sharedMapErr := syscall.Mmap(-1, 0, 1<<30, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED|syscall.MAP_ANON)
	_, stackMapErr := syscall.Mmap(-1, 0, 1<<30, syscall.PROT_READ|syscall.PROT_WRITE,
		syscall.MAP_PRIVATE|syscall.MAP_ANON|syscall.MAP_GROWSDOWN)
	fmt.Println(openErr, socketErr, syscall.Exec(os.Args[0], nil, nil), syscall.Kill(0, 0),
		syscall.Tgkill(1<<22, 1<<22, 0), sharedMapErr, stackMapErr, privateMapErr)
	os.Exit(0)
}

func TestProcessIsConfined(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), sandboxtest.GetExecutable(t), "confined").CombinedOutput()
	if expected := "<nil>\n" + strings.Repeat("operation not permitted ", 7) + "cannot allocate memory\n"; string(output) != expected {
		t.Errorf("got %q, %v, expected %q", output, err, expected)
	}
}

func newSandbox(t testing.TB, timeout time.Duration) *sandbox.Sandbox {
	s, err := sandbox.New(t.Context(), []string{sandboxtest.GetExecutable(t), "guest"},
		sandbox.Limits{Timeout: timeout, MemoryBytes: 32 << 20, OutputBytes: 1000})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestPrograms(t *testing.T) {
	s := newSandbox(t, time.Minute)
	for code, expected := range map[string]string{
		`console.log("é", 2n ** 64n, {a: [1], s: new Set([2])}); 5`:            "é 18446744073709551616 {\"a\":[1],\"s\":[2]}\n|",
		`const a = 6; function f() { return a * 7 } f() // the answer`:         "42\n|",
		`return await Promise.resolve(1) + 1`:                                  "2\n|",
		`new Date(0).toISOString() + new Date(0).getHours()`:                   "1970-01-01T00:00:00.000Z0\n|",
		`[typeof require, typeof std, typeof os, typeof fetch].join("")`:       strings.Repeat("undefined", 4) + "\n|",
		`console.log(1); console.error(2); null.x`:                             "1\n|2\nTypeError: cannot read property 'x' of null",
		`async function main() { await 0; null.x } main(); print(1)`:           "1\n|Uncaught (in promise) TypeError: cannot read",
		`Promise.reject(1); try { await Promise.reject(2) } catch {}`:          "|Uncaught (in promise) 1",
		`const p = Promise.reject(Symbol()); await 0; p.catch(() => print(1))`: "1\n|",
		`print(1`:                       "|SyntaxError",
		`await import("/etc/hostname")`: "|ReferenceError: could not load module",
		`await new Promise(() => {})`:   "|Error: the program waits",
		`function f() { f() } f()`:      "|InternalError: stack overflow",
		`let a = []; for (;;) a.push("x".repeat(1e6) + a.length)`: "|InternalError: out of memory",
		`for (;;) console.log("x".repeat(99))`: strings.Repeat(strings.Repeat("x", 99)+"\n",
			10) + "|The program was stopped: it printed more",
	} {
		result, err := s.Run(t.Context(), "", code)
		actual := result.Stdout + "|" + result.Stderr
		if err != nil || !strings.HasPrefix(actual, expected) || (result.ReturnCode == 0) != strings.HasSuffix(expected, "|") {
			t.Errorf("%s gave %.300q with the code %d, %v; expected %q", code, actual, result.ReturnCode, err, expected)
		}
	}
}

func TestInfiniteLoopsTimeOut(t *testing.T) {
	s := newSandbox(t, 300*time.Millisecond)
	for _, code := range []string{`for (;;) {}`, `/(a+)+$/.test("a".repeat(80) + "b")`} {
		if result, err := s.Run(t.Context(), "", code); err != nil || !strings.Contains(result.Stderr, "more than 300ms") {
			t.Errorf("%s gave %+v, %v, expected a timeout after 300ms", code, result, err)
		}
	}
	s.Timeout = time.Hour
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := s.Run(ctx, "", `for (;;) {}`); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a run with an expired context gave %v, expected %v", err, context.DeadlineExceeded)
	}
}

func TestNewRejectsABrokenGuest(t *testing.T) {
	if _, err := sandbox.New(t.Context(), []string{"false"}, sandbox.Limits{OutputBytes: 100}); err == nil {
		t.Error("New returned no error, expected one")
	}
}

func BenchmarkRun(b *testing.B) {
	s := newSandbox(b, time.Minute)
	for b.Loop() {
		if _, err := s.Run(b.Context(), "", "1 + 1"); err != nil {
			b.Fatal(err)
		}
	}
}
