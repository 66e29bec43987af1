//go:build linux

package e2e

import (
	"hash/crc32"
	"net/netip"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/limabean/limabean/test/internal/lab"
)

// TestBehindGateway repeats the tests of the promises that both enforcers make.
// Left out are those about the guest's kernel, IPv6, Lima's resolvers, an
// unchecked allowlist, and a service that is down. The gateway's own tests are in test/gateway.
func TestBehindGateway(t *testing.T) {
	t.Parallel()
	runAll(t,
		TestAllowedAddressIsClosedUntilLookedUp, TestPrivateAddressesNeedTheNamesOwnRule,
		TestAnswersNeverAdmitSpecialAddresses, TestRotatingAnswersAllStayReachable, TestAddressOutlivesItsTTLByTwelveHours,
		TestWallClockJumpsLoseNoAddress, TestAddressStaysWhileAConnectionUsesIt, TestCachedAnswerIsAdmittedAgain,

		TestBlockedConnectionsAreExplained, TestLearningListsRawAddresses, TestRealClients, TestFirstSYNPasses,
		TestRestartKeepsAddressesAndCounts, TestDamagedStateStillLoads, TestLookupsInBulk, TestLogCommandAndFile,
		TestHostileNamesStayText, TestLearnedNamesSurviveABoot,

		TestUnlistedNamesNeverLeave, TestOnlyNameAndTypeGoUpstream, TestDNSToAnyServerIsAnswered,
		TestOnlyTheNamesOwnChainIsAdmitted, TestAliasesInAnyOrderAndLoops, TestAddressHintsAreWithheld,
		TestNameWorksAtOnceAfterItIsAllowed, TestHundredAddressesInOneAnswer,
		TestQueriesBackToBackOnOneConnection, TestMalformedQueriesDoNoHarm,

		TestTwoSitesOnOneAddress, TestEveryPlainRequestIsChecked, TestNamelessClientNeedsAnAddressRule,
		TestNameIsCheckedForItsPort, TestSecondHelloOfARealHandshake, TestRemovingANameCutsOnlyItsConnections,
		TestLockingCutsUncheckedConnections, TestSSHThroughTheCheck, TestServerFirstAndHalfCloseThroughTheCheck,
		TestLockedUDPNeedsANamedPort, TestProxyOnAnotherPort, TestCleartextHTTP2, TestSSHWhereARuleNamesPort443,

		TestBadPolicyChangesNothing, TestOpenAndLearningBlockNothing, TestClockServersAreAllowedExceptOffline,
		TestRevocationCutsOnlyWhatIsRevoked, TestSharedAddressStaysUntilBothNamesAreGone,
		TestRuleRemovedWhileItsLookupIsInFlight, TestManyPolicyChangesUnderLoad,
		TestEveryChangeOfModeIsOneStep, TestLearnedJobRunsAgainUnderTheLock,

		TestDenyRuleForAName, TestDenyRulesWithoutAnAllowlist, TestPortRule, TestAddressAndRangeRules, TestOrderOfRules,
		TestOfflineRule, TestUntilRuleStaysEnded, TestUntilRuleEndsUnasked, TestStalledUpstreamDelaysNothingElse, TestModel,
	)
}

func TestUnderFloodBehindGateway(t *testing.T) {
	runAll(t, TestUnderFloodOfBlockedNames, TestUnderFloodOfAllowedNames, TestUnderFloodOfIdleConnections)
}

func runAll(t *testing.T, tests ...func(*testing.T)) {
	for _, test := range tests {
		name := path.Ext(runtime.FuncForPC(reflect.ValueOf(test).Pointer()).Name())
		t.Run(strings.TrimPrefix(name, ".Test"), test)
	}
}

func behindGateway(t *testing.T) bool { return strings.Contains(t.Name(), "BehindGateway/") }

// newLab returns the lab for the enforcer under test. A test's name picks a
// gateway's link, so each link gets about half of them.
func newLab(t *testing.T, kind lab.Kind) *lab.Lab {
	t.Helper()
	if !behindGateway(t) {
		return lab.New(t, kind)
	}
	l := lab.NewBehindGateway(t, lab.Links[crc32.ChecksumIEEE([]byte(t.Name()))%2])
	if kind != lab.Recursive {
		l.Upstream = l.Internet.Upstream(kind, at(ip("198.51.100.54"), 53))
	}
	return l
}

// usable returns the addresses that the lab's guest has a family for. Behind a gateway it has only IPv4.
func usable(l *lab.Lab, addrs []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addrs), func(a netip.Addr) bool { return a.Is6() && !l.Guest.Addr6.IsValid() })
}
