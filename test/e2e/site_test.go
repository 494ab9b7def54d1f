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
	keep   = flag.Bool("keep", false, "leave the lab of a failed test up, under the name e2e")
	resume = flag.String("resume", "", "go on in the lab that -keep left, at the chapter whose name begins so")
)

// site is a lab and an operator with an empty home folder.
type site struct {
	lab  *lab.Lab
	home string
	// env is added to that of every program.
	env []string
	// api and kubeconfig are set by connect.
	api        client.WithWatch
	kubeconfig string
}

func newSite(t *testing.T, hosts ...string) *site {
	l, err := lab.Open("e2e")
	if *resume == "" {
		l, err = lab.Create(t.Context(), "e2e")
	}
	require.NoError(t, err)
	s := &site{lab: l, home: filepath.Join(filepath.Dir(l.Key()), "home")}
	require.NoError(t, os.MkdirAll(s.home, 0o700))
	t.Cleanup(func() {
		if t.Failed() {
			s.describe(t)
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

// rebuild replaces the lab with a new one that has the same hosts, and empties the home folder.
func (s *site) rebuild(t *testing.T) {
	var hosts []string
	for _, host := range s.lab.Hosts() {
		hosts = append(hosts, host.Name)
	}
	l, err := lab.Create(t.Context(), s.lab.Name)
	require.NoError(t, err)
	*s = site{lab: l, home: s.home}
	require.NoError(t, errors.Join(os.MkdirAll(s.home, 0o700), l.AddHosts(t.Context(), hosts...)))
}

// describe logs what helps most with a failure.
func (s *site) describe(t *testing.T) {
	if s.kubeconfig == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 20*time.Second)
	defer cancel()
	out, _ := s.command(ctx, kubectlProgram(t), "get", "nodes,pods,uniteddaemonsets", "-A", "-o", "wide").CombinedOutput()
	t.Logf("the cluster at the end:\n%s", out)
}

func checkout(t *testing.T, path ...string) string {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	return filepath.Join(append([]string{root}, path...)...)
}

// script returns what one of the project's scripts prints.
func script(t *testing.T, name string, args ...string) string {
	cmd := exec.Command(checkout(t, "scripts", name), args...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(out))
}

func kubectlProgram(t *testing.T) string {
	return filepath.Join(script(t, "build-upstream.sh", "kubernetes-1.36"), "kubectl")
}

func (s *site) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := s.lab.Command(ctx, program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.home, "KUBECONFIG=" + s.kubeconfig, "COSIGN_PASSWORD=open sesame"}
	cmd.Env = append(cmd.Env, s.env...)
	return cmd
}

// run returns a program's standard output, and fails the test unless it succeeds.
func (s *site) run(t *testing.T, input, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := s.command(ctx, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &stdout, &stderr
	require.NoError(t, cmd.Run(), "%s %s\n%s%s", filepath.Base(program), strings.Join(args, " "), &stdout, &stderr)
	return stdout.String()
}

// read runs a yurtadm command that prints data.
func (s *site) read(t *testing.T, args ...string) string {
	t.Helper()
	return s.run(t, "", checkout(t, "bin", "yurtadm"), args...)
}

// try runs yurtadm, logs what it prints and returns that.
func (s *site) try(t *testing.T, args ...string) (string, error) {
	t.Helper()
	t.Log("$ yurtadm", strings.Join(args, " "))
	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	var out bytes.Buffer
	cmd := s.command(ctx, checkout(t, "bin", "yurtadm"), args...)
	cmd.Stdout = io.MultiWriter(&out, t.Output())
	cmd.Stderr = cmd.Stdout
	err := cmd.Run()
	require.NoError(t, ctx.Err())
	return out.String(), err
}

func (s *site) yurtadm(t *testing.T, args ...string) string {
	t.Helper()
	out, err := s.try(t, args...)
	require.NoError(t, err)
	return out
}

// refused runs yurtadm, which must fail and say all of want.
func (s *site) refused(t *testing.T, args []string, want ...string) {
	t.Helper()
	out, err := s.try(t, args...)
	require.Error(t, err)
	for _, text := range want {
		require.Contains(t, out, text)
	}
}

func (s *site) kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return s.run(t, "", kubectlProgram(t), args...)
}

func (s *site) apply(t *testing.T, yaml string) {
	t.Helper()
	s.run(t, yaml, kubectlProgram(t), "apply", "-f", "-")
}

// on runs a script on a host.
func (s *site) on(t *testing.T, host, script string) string {
	t.Helper()
	out, err := s.lab.Host(host).Run(t.Context(), script)
	require.NoError(t, err)
	return strings.TrimSpace(out)
}

func (s *site) addresses(hosts ...string) string {
	var all []string
	for _, host := range hosts {
		all = append(all, s.lab.Host(host).Address)
	}
	return strings.Join(all, ",")
}

func (s *site) sshFlags() []string {
	return []string{"--ssh-key", s.lab.Key(), "--known-hosts", s.lab.KnownHosts()}
}

func (s *site) write(t *testing.T, name, content string) string {
	path := filepath.Join(s.home, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// connect points kubectl and the client at whatever yurtadm kubeconfig prints now.
func (s *site) connect(t *testing.T) { s.useKubeconfig(t, s.read(t, "kubeconfig")) }

func (s *site) useKubeconfig(t *testing.T, text string) {
	s.kubeconfig = s.write(t, "kubeconfig", text)
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	require.NoError(t, err)
	config.Dial, config.QPS = s.lab.DialContext, -1
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	types := runtime.NewScheme()
	require.NoError(t, errors.Join(scheme.AddToScheme(types), apps.AddToScheme(types)))
	s.api, err = client.NewWithWatch(config, client.Options{Scheme: types})
	require.NoError(t, err)
}

// status is the JSON of yurtadm status, spelled out again here since programs rely on it.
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

func (s *site) status(t *testing.T, flags ...string) status {
	var parsed status
	require.NoError(t, json.Unmarshal([]byte(s.read(t, append([]string{"status", "-o", "json"}, flags...)...)), &parsed))
	return parsed
}

// awaitWell waits until status answers and finds nothing wrong.
func (s *site) awaitWell(t *testing.T) {
	t.Helper()
	eventually(t, 5*time.Minute, func() error {
		out, err := s.command(t.Context(), checkout(t, "bin", "yurtadm"), "status").CombinedOutput()
		if err != nil || !bytes.Contains(out, []byte("Nothing is wrong.")) {
			time.Sleep(2 * time.Second)
			return errors.New(string(out))
		}
		return nil
	})
}

// version returns what status says that a pool runs of a daemon.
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

// eventually waits until check returns nil, and otherwise fails with what it last returned.
func eventually(t *testing.T, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for err := check(); err != nil; err = check() {
		require.True(t, time.Now().Before(deadline), "after %s: %v", limit, err)
		time.Sleep(500 * time.Millisecond)
	}
}
