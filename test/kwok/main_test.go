//go:build e2e

package kwok_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/test/kwok"
)

var (
	seed           = flag.Uint64("seed", 1, "seed for the times at which the controller is killed, and for the random test")
	chaosDuration  = flag.Duration("chaos", 40*time.Second, "how long the random test runs")
	scaleTestNodes = flag.Int("flood", 60, "how many nodes join at once in the pacing tests")
)

// leaseDuration is the duration of each node's Lease.
const leaseDuration = 12 * time.Second

// cluster is shared by all tests. Each test has its own nodes and namespace.
var cluster *kwok.Cluster

func TestMain(m *testing.M) {
	// The tests mostly wait, so run more of them in parallel than there are cores.
	_ = flag.Set("test.parallel", "32")
	flag.Parse()
	if err := run(m); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	// The first run builds Kubernetes.
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour+*chaosDuration)
	defer cancel()
	var err error
	if cluster, err = kwok.Start(ctx, kwok.Options{NodeLeaseDuration: leaseDuration}); err != nil {
		return err
	}
	audit, err := cluster.Audit()
	if err != nil {
		return err
	}

	done, killed := make(chan struct{}), make(chan error)
	go func() { killed <- killControllerRepeatedly(ctx, done) }()
	if m.Run() != 0 {
		err = errors.New("tests failed")
	}
	close(done)
	err = errors.Join(err, <-killed, checkControllerRequests(audit))
	cluster.Stop()
	if err != nil {
		return fmt.Errorf("%w\nThe seed was %d, and logs are in %s", err, *seed, cluster.Dir)
	}
	return os.RemoveAll(cluster.Dir)
}

// killControllerRepeatedly kills and restarts the controller at random times, so that every test also covers crash recovery.
func killControllerRepeatedly(ctx context.Context, done <-chan struct{}) error {
	random := rand.New(rand.NewPCG(*seed, 0))
	for kills := 0; ; kills++ {
		select {
		case <-done:
			fmt.Printf("The controller was killed %d times.\n", kills)
			return nil
		case <-time.After(500*time.Millisecond + time.Duration(random.Int64N(int64(8*time.Second)))):
		}
		if err := cluster.KillController(ctx); err != nil {
			return err
		}
		if err := cluster.StartController(ctx); err != nil {
			return err
		}
	}
}

// checkControllerRequests verifies that the controller makes only requests that its roles allow, leaves creating and
// deleting pods to DaemonSets, and does not list all pods. The exceptions are the pods of PoolRuns, and joinScenario,
// in which it deletes the pods of a replaced node.
func checkControllerRequests(audit *kwok.Audit) error {
	requests, err := audit.Next()
	for _, r := range requests {
		switch {
		case r.User != kwok.Controller || r.Resource == "":
			// Only the controller's requests for resources are checked.
		case r.Code == http.StatusForbidden:
			return fmt.Errorf("a request of the controller was forbidden: %+v", r)
		case r.Resource == "pods" && r.Namespace != v1alpha1.PoolRunNamespace && (r.Verb == "create" || (r.Verb == "delete" && r.Namespace != joinScenario)):
			return fmt.Errorf("the controller created or deleted a pod: %+v", r)
		case r.Resource == "pods" && !r.IsWrite() && !strings.Contains(r.URI, "labelSelector=") && !strings.Contains(r.URI, "fieldSelector=spec.nodeName"):
			return fmt.Errorf("the controller read pods without a selector: %+v", r)
		}
	}
	return err
}
