// Package guest is the sandbox's child process: it confines itself, and
// then runs the JavaScript on its standard input.
package guest

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"modernc.org/quickjs"
)

//go:embed prelude.js
var prelude string

// Main runs the guest. Its args are the memory limit in bytes and the CPU time limit in seconds. It does not return.
func Main(args []string) {
	if err := runCode(args); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runCode(args []string) error {
	if len(args) != 2 {
		return errors.New("only the server runs this command")
	}
	memoryBytes, _ := strconv.ParseUint(args[0], 10, 64) // an invalid value gives the limit 0
	cpuSeconds, _ := strconv.ParseUint(args[1], 10, 64)
	vm, err := quickjs.NewVM()
	if err != nil {
		return err
	}
	vm.SetMemoryLimit(uintptr(memoryBytes))
	trackRejections(vm)
	for name, stream := range map[string]io.Writer{"toStdout": os.Stdout, "toStderr": os.Stderr} {
		if err := vm.RegisterFunc(name, func(line string) { _, _ = fmt.Fprintln(stream, line) }, false); err != nil {
			return err
		}
	}
	if err := Confine(memoryBytes, cpuSeconds); err != nil {
		return err
	}
	code, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	if _, err := vm.Eval(prelude, quickjs.EvalGlobal); err != nil {
		return err
	}
	if _, err := vm.Call("sandbox.start", string(code)); err != nil {
		return err
	}
	if _, err := vm.ExecutePendingJobs(); err != nil {
		return err
	}
	_, err = vm.Call("sandbox.finish")
	return cmp.Or(err, getUnhandledRejection())
}
