//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	"github.com/yurtadm/yurtadm/test/lab"
)

var (
	keep   = flag.Bool("keep", false, "keep the lab of a failed test running, under the name e2e")
	resume = flag.String("resume", "", "continue in the lab kept by -keep, at the first subtest whose name has this prefix")
)

// testSetup is a lab (a set of simulated hosts on this machine) and one operator, whose home directory is empty at first.
type testSetup struct {
	lab  *lab.Lab
	home string
	// env is added to the environment of every command.
	env []string
	// api and kubeconfig are set by connect.
	api        client.WithWatch
	kubeconfig string
	// hasGuests makes waits longer.
	hasGuests bool
}

// timeout returns how long to wait for what takes at most limit on namespace hosts. Emulated guests are slower.
func (s *testSetup) timeout(limit time.Duration) time.Duration {
	if s.hasGuests {
		return 3 * limit
	}
	return limit
}

func newTestSetup(t *testing.T, hosts ...string) *testSetup {
	l, err := lab.Open("e2e")
	if *resume == "" {
		l, err = lab.Create(t.Context(), "e2e")
	}
	require.NoError(t, err)
	s := &testSetup{lab: l, home: filepath.Join(filepath.Dir(l.Key()), "home")}
	require.NoError(t, os.MkdirAll(s.home, 0o700))
	t.Cleanup(func() {
		if t.Failed() {
			s.logClusterState(t)
		}
		if !t.Failed() || !*keep {
			require.NoError(t, l.Destroy())
		}
	})
	if *resume == "" {
		require.NoError(t, l.AddHosts(t.Context(), hosts...))
	} else if kubeconfig, err := os.ReadFile(filepath.Join(s.home, "kubeconfig")); err == nil {
		s.useKubeconfig(t, string(kubeconfig))
	}
	return s
}

// rebuild replaces the lab with a new one that has the same hosts, and empties the home directory.
func (s *testSetup) rebuild(t *testing.T) {
	var hosts []string
	for _, host := range s.lab.Hosts() {
		hosts = append(hosts, host.Name)
	}
	l, err := lab.Create(t.Context(), s.lab.Name)
	require.NoError(t, err)
	*s = testSetup{lab: l, home: s.home}
	require.NoError(t, errors.Join(os.MkdirAll(s.home, 0o700), l.AddHosts(t.Context(), hosts...)))
}

// logClusterState logs the nodes, pods and daemons, to help debug a failure.
func (s *testSetup) logClusterState(t *testing.T) {
	if s.kubeconfig == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 20*time.Second)
	defer cancel()
	out, _ := s.command(ctx, kubectlProgram(t), "get", "nodes,pods,uniteddaemonsets", "-A", "-o", "wide").CombinedOutput()
	t.Logf("final cluster state:\n%s", out)
}

// repoPath returns the absolute path of a file in this repository.
func repoPath(t *testing.T, path ...string) string {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	return filepath.Join(append([]string{root}, path...)...)
}

// runRepoScript runs a file in scripts/, and returns its standard output.
func runRepoScript(t *testing.T, name string, args ...string) string {
	cmd := exec.Command(repoPath(t, "scripts", name), args...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(out))
}

func kubectlProgram(t *testing.T) string {
	return filepath.Join(runRepoScript(t, "build-upstream.sh", "kubernetes-1.36"), "kubectl")
}

func (s *testSetup) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := s.lab.Command(ctx, program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.home, "KUBECONFIG=" + s.kubeconfig, "COSIGN_PASSWORD=open sesame"}
	cmd.Env = append(cmd.Env, s.env...)
	return cmd
}

// run returns a program's standard output, and fails the test unless it succeeds.
func (s *testSetup) run(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), s.timeout(8*time.Minute))
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := s.command(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	require.NoError(t, cmd.Run(), "%s %s\n%s%s", filepath.Base(program), strings.Join(args, " "), &stdout, &stderr)
	return stdout.String()
}

// yurtadmOutput runs yurtadm, which must succeed, and returns its standard output.
func (s *testSetup) yurtadmOutput(t *testing.T, args ...string) string {
	t.Helper()
	return s.run(t, "", repoPath(t, "bin", "yurtadm"), args...)
}

// tryYurtadm runs yurtadm, and logs and returns its combined output. The command may fail.
func (s *testSetup) tryYurtadm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	t.Log("$ yurtadm", strings.Join(args, " "))
	ctx, cancel := context.WithTimeout(t.Context(), s.timeout(8*time.Minute))
	defer cancel()
	var out bytes.Buffer
	cmd := s.command(ctx, repoPath(t, "bin", "yurtadm"), args...)
	cmd.Stdout = io.MultiWriter(&out, t.Output())
	cmd.Stderr = cmd.Stdout
	err := cmd.Run()
	require.NoError(t, ctx.Err())
	return out.String(), err
}

func (s *testSetup) yurtadm(t *testing.T, args ...string) string {
	t.Helper()
	out, err := s.resumeAfterTimeout(t, func() (string, error) { return s.tryYurtadm(t, args...) })
	require.NoError(t, err)
	return out
}

// resumeAfterTimeout runs a yurtadm command again, as its error advises, if it stopped waiting for a guest. On a slow
// machine, an emulated guest needs more than yurtadm's five minutes to start its pods.
func (s *testSetup) resumeAfterTimeout(t *testing.T, command func() (string, error)) (string, error) {
	out, err := command()
	if err != nil && s.hasGuests && strings.Contains(out+err.Error(), "timed out after") {
		t.Log("resuming after a timeout")
		return command()
	}
	return out, err
}

// requireFailure runs yurtadm, which must fail and print every string in want.
func (s *testSetup) requireFailure(t *testing.T, args []string, want ...string) {
	t.Helper()
	out, err := s.tryYurtadm(t, args...)
	require.Error(t, err)
	for _, text := range want {
		require.Contains(t, out, text)
	}
}

func (s *testSetup) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return s.run(t, "", kubectlProgram(t), args...)
}

func (s *testSetup) kubectlApply(t *testing.T, yaml string) {
	t.Helper()
	s.run(t, yaml, kubectlProgram(t), "apply", "-f", "-")
}

// runOn runs a shell script on a host, and returns its output. The script must succeed.
func (s *testSetup) runOn(t *testing.T, host, script string) string {
	t.Helper()
	out, err := s.lab.Host(host).Run(t.Context(), script)
	require.NoError(t, err)
	return strings.TrimSpace(out)
}

func (s *testSetup) addresses(hosts ...string) string {
	var all []string
	for _, host := range hosts {
		all = append(all, s.lab.Host(host).Address)
	}
	return strings.Join(all, ",")
}

func (s *testSetup) sshFlags() []string {
	return []string{"--ssh-key", s.lab.Key(), "--known-hosts", s.lab.KnownHosts()}
}

func (s *testSetup) writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(s.home, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// connect configures kubectl and the API client with the current output of yurtadm kubeconfig.
func (s *testSetup) connect(t *testing.T) { s.useKubeconfig(t, s.yurtadmOutput(t, "kubeconfig")) }

func (s *testSetup) useKubeconfig(t *testing.T, text string) {
	s.kubeconfig = s.writeFile(t, "kubeconfig", text)
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	require.NoError(t, err)
	config.Dial, config.QPS = s.lab.DialContext, -1
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	types := runtime.NewScheme()
	require.NoError(t, errors.Join(scheme.AddToScheme(types), apps.AddToScheme(types)))
	s.api, err = client.NewWithWatch(config, client.Options{Scheme: types})
	require.NoError(t, err)
}

// status is the JSON of yurtadm status, declared separately so that an incompatible change fails the tests.
type status struct {
	Name          string
	Image         struct{ Digest string }
	Problems      []string
	Findings      []finding
	ControlPlanes []struct {
		Node  string
		Ready bool
	}
	Etcd []struct {
		Name                    string
		Voting, Leader, Healthy bool
	}
	Pools []struct {
		Name         string
		Image        struct{ Name, Digest string }
		Nodes, Ready int
		Daemons      []struct{ Name, Version, Phase string }
	}
	Nodes []struct {
		Name, Pool          string
		ControlPlane, Ready bool
	}
}

// finding is one problem or warning of status.
type finding struct{ Code, Severity, Pool, Node, Object, Since, Cause, NextStep string }

func (s *testSetup) status(t *testing.T, flags ...string) status {
	var parsed status
	require.NoError(t, json.Unmarshal([]byte(s.yurtadmOutput(t, append([]string{"status", "-o", "json"}, flags...)...)), &parsed))
	return parsed
}

// awaitHealthy waits until yurtadm status succeeds and reports no problem.
func (s *testSetup) awaitHealthy(t *testing.T) {
	t.Helper()
	eventually(t, s.timeout(5*time.Minute), func() error {
		out, err := s.command(t.Context(), repoPath(t, "bin", "yurtadm"), "status").CombinedOutput()
		if err != nil || !bytes.Contains(out, []byte("Nothing is wrong.")) {
			time.Sleep(2 * time.Second)
			return errors.New(string(out))
		}
		return nil
	})
}

// version returns the version of a daemon in a pool.
func (st status) version(pool, daemon string) string {
	for _, p := range st.Pools {
		for _, d := range p.Daemons {
			if p.Name == pool && d.Name == daemon {
				return d.Version
			}
		}
	}
	return ""
}

// eventually waits until check returns nil, and otherwise fails with its last error.
func eventually(t *testing.T, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for err := check(); err != nil; err = check() {
		require.True(t, time.Now().Before(deadline), "after %s: %v", limit, err)
		time.Sleep(500 * time.Millisecond)
	}
}
