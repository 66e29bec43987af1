package service

import (
	"github.com/limabean/limabean/learn"
	"github.com/limabean/limabean/policy"
)

// RecordFailure logs a flow that the policy allows, and that did not get through.
func (s *Service) RecordFailure(r policy.Refusal) {
	record := learn.RecordOf(r)
	record.Allowed, record.Failed = true, true
	s.recorder.Record(record)
}
