// Package etcd inspects and changes the control planes' etcd cluster, and checks which changes are safe.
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

// MemberStatus is the status that one member reports.
type MemberStatus struct {
	// MemberID is the ID of the member that reports. LeaderID is zero if it has no leader.
	MemberID, LeaderID uint64
	Version            string
	Members            []Member
	// Problem is empty for a healthy member.
	Problem string
	// NoSpace is true if any member has reached its quota. All members reject writes until that alarm is disarmed.
	NoSpace  bool
	Database Database
}

// GetStatus returns the status of the member on a host.
func GetStatus(ctx context.Context, h host.Host) (*MemberStatus, error) {
	client, err := connect(ctx, h)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return getStatus(ctx, client)
}

func getStatus(ctx context.Context, client *clientv3.Client) (*MemberStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	status, err := client.Status(ctx, endpoint)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("no response from %s within %s; is etcd running, and does sshd allow TCP forwarding?", endpoint, timeout)
	} else if err != nil {
		return nil, err
	}
	// A serializable list needs no quorum.
	list, err := client.MemberList(ctx, clientv3.WithSerializable())
	if err != nil {
		return nil, err
	}
	memberStatus := &MemberStatus{MemberID: status.Header.MemberId, LeaderID: status.Leader, Version: status.Version, Members: membersOf(list.Members), Database: databaseOf(status)}
	memberStatus.Problem, memberStatus.NoSpace = classifyErrors(memberStatus.MemberID, status.Errors)
	return memberStatus, nil
}

var alarmPattern = regexp.MustCompile(`^memberID:\s*(\d+)\s+alarm:\s*(\w+)`)

// classifyErrors separates a member's own errors from the alarms of other members, which etcd lists with them.
func classifyErrors(self uint64, all []string) (problem string, noSpace bool) {
	var own []string
	for _, text := range all {
		switch alarm := alarmPattern.FindStringSubmatch(text); {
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

// GetHealth queries every member, through the control plane h.
func GetHealth(ctx context.Context, h host.Host) (Health, error) {
	own, err := GetStatus(ctx, h)
	if err != nil {
		return Health{}, err
	}
	statuses := []*MemberStatus{own}
	for _, member := range own.Members {
		if peer, err := url.Parse(member.PeerURLs[0]); err == nil && member.ID != own.MemberID {
			memberStatus, _ := GetStatus(ctx, redirectedHost{h, net.JoinHostPort(peer.Hostname(), clientPort)})
			statuses = append(statuses, memberStatus)
		}
	}
	return HealthOf(statuses...), nil
}

// redirectedHost dials another member instead of the host's own. TLS still verifies, because every member's
// certificate includes the loopback address.
type redirectedHost struct {
	host.Host
	address string
}

func (r redirectedHost) Dial(ctx context.Context, _ string) (net.Conn, error) {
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
