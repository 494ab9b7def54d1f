// Package etcd looks at and changes the control planes' etcd cluster, and knows which changes are safe.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/yurtadm/yurtadm/pkg/internal/host"
	"github.com/yurtadm/yurtadm/pkg/internal/pki"
)

const (
	// The member is reached through SSH, so that its port can stay closed to operators.
	endpoint   = "127.0.0.1:" + clientPort
	clientPort = "2379"
	timeout    = 5 * time.Second
)

// Member is one member of the cluster.
type Member struct {
	ID uint64
	// Name is empty until the member has started.
	Name     string
	PeerURLs []string
	Learner  bool
}

func (m Member) String() string { return cmp.Or(m.Name, strings.Join(m.PeerURLs, ",")) }

func membersOf(listed []*etcdserverpb.Member) []Member {
	members := make([]Member, len(listed))
	for i, m := range listed {
		members[i] = Member{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, Learner: m.IsLearner}
	}
	return members
}

// View is what one member says.
type View struct {
	Self, Leader uint64
	Version      string
	Members      []Member
	// Problem is empty for a healthy member.
	Problem string
	// NoSpace says that some member has reached its quota. Until that alarm is disarmed, all refuse writes.
	NoSpace  bool
	Database Database
}

// Ask asks the member on a host.
func Ask(ctx context.Context, h host.Host) (*View, error) {
	client, err := connect(ctx, h)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return ask(ctx, client)
}

func ask(ctx context.Context, client *clientv3.Client) (*View, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	status, err := client.Status(ctx, endpoint)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("no answer at %s within %s; is etcd running, and does sshd allow TCP forwarding?", endpoint, timeout)
	} else if err != nil {
		return nil, err
	}
	// A serializable list needs no quorum.
	list, err := client.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return nil, err
	}
	view := &View{Self: status.Header.MemberId, Leader: status.Leader, Version: status.Version, Members: membersOf(list.Members), Database: databaseOf(status)}
	view.Problem, view.NoSpace = readErrors(view.Self, status.Errors)
	return view, nil
}

var alarmText = regexp.MustCompile(`^memberID:\s*(\d+)\s+alarm:\s*(\w+)`)

// readErrors sorts a member's status errors, among which etcd lists the alarms of every member.
func readErrors(self uint64, all []string) (problem string, noSpace bool) {
	var own []string
	for _, text := range all {
		switch alarm := alarmText.FindStringSubmatch(text); {
		case alarm == nil:
			own = append(own, text)
		case alarm[2] == etcdserverpb.AlarmType_NOSPACE.String():
			noSpace = true
		case alarm[1] == strconv.FormatUint(self, 10):
			own = append(own, "it has the alarm "+alarm[2])
		}
	}
	return strings.Join(own, "; "), noSpace
}

// AskAll asks every member, from the control plane h.
func AskAll(ctx context.Context, h host.Host) (Health, error) {
	own, err := Ask(ctx, h)
	if err != nil {
		return Health{}, err
	}
	views := []*View{own}
	for _, member := range own.Members {
		if peer, err := url.Parse(member.PeerURLs[0]); err == nil && member.ID != own.Self {
			view, _ := Ask(ctx, redirected{h, net.JoinHostPort(peer.Hostname(), clientPort)})
			views = append(views, view)
		}
	}
	return HealthOf(views...), nil
}

// redirected reaches another member in place of the host's own. Each one's certificate names loopback.
type redirected struct {
	host.Host
	address string
}

func (r redirected) Dial(ctx context.Context, _ string) (net.Conn, error) {
	return r.Host.Dial(ctx, r.address)
}

func connect(ctx context.Context, h host.Host) (*clientv3.Client, error) {
	const dir = pki.Dir + "/etcd/"
	identity, err := host.Output(ctx, h, host.Cmd("cat", dir+"healthcheck-client.crt", dir+"healthcheck-client.key"))
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(identity, identity)
	if err != nil {
		return nil, fmt.Errorf("%shealthcheck-client.crt: %w", dir, err)
	}
	ca, err := host.ReadFile(ctx, h, dir+"ca.crt")
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return clientv3.New(clientv3.Config{
		Endpoints: []string{endpoint},
		TLS:       &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{certificate}},
		Logger:    zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return h.Dial(ctx, endpoint)
		})},
	})
}
