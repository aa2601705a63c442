// Gateway measures llamada's overhead per request, compared with other gateways and a
// bare reverse proxy. Start it with the run script, which installs the peers.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

var (
	rootDirectory   = flag.String("root", ".", "the repository's `directory`")
	serverNames     = flag.String("sides", "ours,ours_disk,portkey,litellm,floor", "the `names` of the sides to measure")
	roundCount      = flag.Int("rounds", 4, "the `number` of measurement rounds")
	loadDuration    = flag.Duration("time", 4*time.Second, "the `duration` of a round's load; the one-connection phase lasts half of it")
	connectionCount = flag.Int("connections", 64, "the `number` of connections under load")
	binaryPath      = flag.String("binary", "", "measure the llamada executable in this `file`, instead of building one")
	profilePath     = flag.String("profile", "", "write a CPU profile under load to this `file`, and its allocations to file.allocs")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.NArg() == 3 && flag.Arg(0) == proxyCommand {
		log.Fatal(serveProxy(flag.Arg(1), flag.Arg(2)))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := runBenchmark(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func runBenchmark(ctx context.Context) error {
	names := strings.Split(*serverNames, ",")
	servers := slices.DeleteFunc(newTestedServers(), func(s *testedServer) bool { return !slices.Contains(names, s.name) })
	if len(servers) != len(names) || *roundCount < 1 || *connectionCount < 1 || *loadDuration <= 0 || flag.NArg() > 0 {
		return fmt.Errorf("-sides must be from %s; -rounds, -connections and -time must be positive; and no argument is accepted",
			flag.Lookup("sides").DefValue)
	}
	handler, frameCount, err := newFakeEngine(getModelDirectory())
	if err != nil {
		return err
	}
	engine := httptest.NewServer(handler)
	defer engine.Close()
	fmt.Printf("A request has %d bytes, and the fake engine responds in %d frames\n", len(buildRequestBody(0)), frameCount)

	for _, s := range servers {
		defer s.close()
		if err := s.open(ctx, engine.URL); err != nil {
			return err
		}
	}
	directServer := &testedServer{name: "direct", url: engine.URL, header: http.Header{}}
	if err := measureServers(ctx, append(slices.Clone(servers), directServer)); err != nil {
		return err
	}
	if servers[0].profilerAddress != "" {
		if err := servers[0].saveProfiles(ctx); err != nil {
			return err
		}
	}
	for _, s := range servers {
		s.stop()
		if s.verify != nil {
			if err := s.verify(ctx); err != nil {
				return err
			}
		}
	}
	return printReport(servers, directServer)
}

// measureServers warms up each side, and then measures each once per round, rotating the order.
func measureServers(ctx context.Context, servers []*testedServer) error {
	for _, s := range servers {
		if _, err := s.generateLoad(ctx, *connectionCount, *loadDuration/2); err != nil {
			return err
		}
	}
	for round := range *roundCount {
		for i := range servers {
			if err := servers[(round+i)%len(servers)].measureRound(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *testedServer) measureRound(ctx context.Context) error {
	serialLatencies, err := s.generateLoad(ctx, 1, *loadDuration/2)
	s.serialLatencies = append(s.serialLatencies, serialLatencies...)
	if err != nil || s.pid == 0 {
		return err
	}
	cpuBefore, start := readCPUTime(s.pid), time.Now()
	latencies, err := s.generateLoad(ctx, *connectionCount, *loadDuration)
	s.requestRates = append(s.requestRates, float64(len(latencies))/time.Since(start).Seconds())
	s.cpuTime, s.loadRequestCount = s.cpuTime+readCPUTime(s.pid)-cpuBefore, s.loadRequestCount+len(latencies)
	return err
}
