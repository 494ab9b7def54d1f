package tunnel

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/yurtadm/yurtadm/pkg/internal/node/nodetest"
	"github.com/yurtadm/yurtadm/pkg/internal/node/podroute"
	"github.com/yurtadm/yurtadm/pkg/internal/node/trust"
)

const ownName, controlPlaneCount = "cp", 3

type serverProxyFixture struct {
	*ServerProxy
	t       *testing.T
	ca      *nodetest.CA
	address string
	streams atomic.Int64 // open on the server
	revoked atomic.Bool
	server  *grpc.Server
}

// startServerProxy starts the proxy in front of a gRPC server that echoes the agent's metadata and messages.
func startServerProxy(t *testing.T, closeOlderTunnelsAfter time.Duration) *serverProxyFixture {
	t.Helper()
	f := &serverProxyFixture{t: t, ca: nodetest.NewCA(t)}
	file := f.ca.ServingCertFile()
	config := trust.ServerConfig(f.ca.File, file, file)
	f.server = grpc.NewServer(grpc.Creds(credentials.NewTLS(config)), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		f.streams.Add(1)
		defer f.streams.Add(-1)
		md, _ := metadata.FromIncomingContext(stream.Context())
		seen := strings.Join(append(md.Get(agentIDHeader), md.Get(identifiersHeader)...), " ")
		err := stream.SendHeader(metadata.Pairs("seen", seen, serverCountHeader, "1"))
		for err == nil {
			var message wrapperspb.StringValue
			if err = stream.RecvMsg(&message); err == nil {
				err = stream.SendMsg(&message)
			}
		}
		return err
	}))
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = f.server.Serve(inner) }()
	t.Cleanup(f.server.Stop)

	transport := f.ca.KubeletTransport()
	transport.HTTP2 = true
	f.ServerProxy = &ServerProxy{
		Server: "https://" + inner.Addr().String(), Transport: transport, Pods: &podroute.Router{},
		CloseOlderTunnelsAfter: closeOlderTunnelsAfter, Log: nodetest.Log(),
		CheckRevoked: func(*x509.Certificate) error {
			if f.revoked.Load() {
				return errors.New("removed")
			}
			return nil
		},
	}
	f.SetCluster(ownName, controlPlaneCount)
	outer, err := tls.Listen("tcp", "127.0.0.1:0", config)
	require.NoError(t, err)
	server := &http.Server{Handler: f.ServerProxy}
	ConfigureServer(server)
	go func() { _ = server.Serve(outer) }()
	t.Cleanup(func() { _ = server.Close() })
	f.address = outer.Addr().String()
	return f
}

type agent struct {
	grpc.ClientStream
	conn   *grpc.ClientConn
	header metadata.MD
}

// dial sends metadata with another node's name and the default route, which the proxy must ignore.
func (f *serverProxyFixture) dial(user, group string) agent {
	f.t.Helper()
	file := f.ca.ClientCertFile(time.Hour, user, group)
	pair, err := tls.LoadX509KeyPair(file, file)
	require.NoError(f.t, err)
	conn, err := grpc.NewClient(f.address, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: f.ca.CertPool(), Certificates: []tls.Certificate{pair}})))
	require.NoError(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	ctx := metadata.AppendToOutgoingContext(f.t.Context(), agentIDHeader, "other", identifiersHeader, "host=other&default-route=true")
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, ConnectPath)
	require.NoError(f.t, err)
	header, _ := stream.Header()
	return agent{stream, conn, header}
}

func (f *serverProxyFixture) node(name string) agent {
	return f.dial("system:node:"+name, "system:nodes")
}

func (f *serverProxyFixture) waitForStreams(want int64) {
	f.t.Helper()
	require.Eventually(f.t, func() bool { return f.streams.Load() == want }, waitTimeout, pollInterval)
}

func (a agent) isWorking() bool {
	sent, got := wrapperspb.String(strings.Repeat("x", 2<<20)), &wrapperspb.StringValue{}
	return a.SendMsg(sent) == nil && a.RecvMsg(got) == nil && got.GetValue() == sent.GetValue()
}

func TestTunnelUsesNodeNameFromCertificate(t *testing.T) {
	f := startServerProxy(t, time.Hour)
	for name, want := range map[string]string{"edge": "edge host=edge", "cp": "cp default-route=true&host=cp"} {
		a := f.node(name)
		require.Equal(t, []string{want}, a.header.Get("seen"))
		require.Equal(t, []string{"3"}, a.header.Get(serverCountHeader))
		require.True(t, a.isWorking())
	}
	require.False(t, f.dial("admin", "system:nodes").isWorking())
	require.False(t, f.dial("system:node:edge", "others").isWorking())
}

func TestNewTunnelClosesStaleTunnelOfSameNode(t *testing.T) {
	f := startServerProxy(t, time.Millisecond)
	stale, other := f.node("edge"), f.node("other")
	fresh := f.node("edge")
	f.waitForStreams(2)
	require.False(t, stale.isWorking())
	require.True(t, fresh.isWorking())
	require.True(t, other.isWorking())
}

func TestClosingDuplicateTunnelKeepsExistingTunnel(t *testing.T) {
	f := startServerProxy(t, time.Hour)
	live := f.node("edge")
	require.NoError(t, f.node("edge").conn.Close())
	f.waitForStreams(1)
	require.True(t, live.isWorking())
}

func TestEventsThatCloseTunnel(t *testing.T) {
	for name, event := range map[string]func(*serverProxyFixture){
		"node is revoked": func(f *serverProxyFixture) {
			f.revoked.Store(true)
			f.CloseRevokedTunnels()
			require.False(f.t, f.node("edge").isWorking())
		},
		"control plane is added": func(f *serverProxyFixture) { f.SetCluster(ownName, controlPlaneCount+1) },
		"server stops":           func(f *serverProxyFixture) { f.server.Stop() },
	} {
		t.Run(name, func(t *testing.T) {
			f := startServerProxy(t, time.Hour)
			a := f.node("edge")
			f.CloseRevokedTunnels()
			f.SetCluster(ownName, controlPlaneCount)
			require.True(t, a.isWorking())
			event(f)
			require.Error(t, a.RecvMsg(&wrapperspb.StringValue{}))
			f.waitForStreams(0)
		})
	}
}
