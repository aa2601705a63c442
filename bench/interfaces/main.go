// Interfaces benchmarks every interface of llamada, on small and large inputs. The
// engine is a fake that responds immediately, so the results are llamada's own overhead.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"
)

var (
	binaryPath      = flag.String("program", "", "the llamada binary, for start-up")
	modelsDirectory = flag.String("models", "", "the parent directory of the model directories")
	textDirectory   = flag.String("text", "", "a directory of Go source, which is the text of messages")
	rowPattern      = flag.String("only", "", "a regular expression for the rows to run")
	profilePath     = flag.String("cpuprofile", "", "a file for a CPU profile")
)

// A row is run at least minRuns times, and then until it reaches rowDuration or maxRuns.
const (
	minRuns, maxRuns = 3, 200
	rowDuration      = 300 * time.Millisecond
)

func must[T any](value T, err error) T {
	exitOnError(err)
	return value
}

func exitOnError(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *profilePath != "" {
		exitOnError(pprof.StartCPUProfile(must(os.Create(*profilePath))))
		defer pprof.StopCPUProfile()
	}
	fmt.Printf("%-58s %10s %10s %10s\n", "", "ms", "CPU ms", "MB")
	text := readCorpus(*textDirectory)
	measureAPIs(text)
	measureFamilies(text)
	measureAgent(text)
	measureStartUp()
}

// A runCost is the resource usage of one run. Its bytes are those allocated, unless the row's name says otherwise.
type runCost struct {
	wallTime, cpuTime time.Duration
	byteCount         uint64
}

// measureRow prints the median costs of the function that prepare returns, after a warm-up run.
func measureRow(name string, prepareRun func() func()) {
	reportRow(name, func() runCost {
		run := prepareRun()
		start := readResourceUsage()
		run()
		end := readResourceUsage()
		return runCost{end.wallTime - start.wallTime, end.cpuTime - start.cpuTime, end.byteCount - start.byteCount}
	})
}

func reportRow(name string, run func() runCost) {
	if !regexp.MustCompile(*rowPattern).MatchString(name) {
		return
	}
	run()
	runtime.GC() // collects the garbage of earlier rows
	var costs []runCost
	for start := time.Now(); len(costs) < minRuns || len(costs) < maxRuns && time.Since(start) < rowDuration; {
		costs = append(costs, run())
	}
	computeMedian := func(getValue func(runCost) float64) float64 {
		slices.SortFunc(costs, func(a, b runCost) int { return cmp.Compare(getValue(a), getValue(b)) })
		return getValue(costs[len(costs)/2]) / 1e6
	}
	fmt.Printf("%-58s %10.2f %10.2f %10.2f\n", name, computeMedian(func(c runCost) float64 { return float64(c.wallTime) }),
		computeMedian(func(c runCost) float64 { return float64(c.cpuTime) }), computeMedian(
			func(c runCost) float64 { return float64(c.byteCount) }))
}

var processStart = time.Now()

// readResourceUsage returns this process's resource usage so far.
func readResourceUsage() runCost {
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	var usage syscall.Rusage
	exitOnError(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return runCost{time.Since(processStart), time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), memory.TotalAlloc}
}
