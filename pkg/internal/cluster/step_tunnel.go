package cluster

func (r *run) startTunnelServer(planes []*machine) *step {
	return runService(planes, "konnectivity-server", nil)
}

func (r *run) startTunnelAgent(on []*machine) *step {
	return runService(on, "konnectivity-agent", func(m *machine, s *service) {
		s.settings.text(claimDir+"/tunnel-hosts", "127.0.0.1 localhost", m.ip.String()+" "+m.name())
	})
}
