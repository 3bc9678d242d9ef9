/*
 * Flow control. A message spends its sender's credit. The receiver hands that back as soon as the
 * message is matched or fits the budget for unexpected messages; past the budget, only when a
 * message of that sender is received. So a link overdraws the budget by at most twice its credit.
 * The same holds past the peer's own share of the budget.
 * While ended links have left too much behind, new peers are kept waiting. An RTS gets its credit
 * back at once, since the size of its sender's queue bounds how many there are.
 */
#ifndef WEFT_CORE_CREDIT_H
#define WEFT_CORE_CREDIT_H

#include "core/endpoint.h"

/* What keeping a message costs the receiver, besides its payload. */
#define WEFT_MESSAGE_OVERHEAD 256

/* @carried is the eager payload: none, for an announced message. */
static inline uint32_t weft_credit_cost(size_t carried)
{
	return (uint32_t)(WEFT_MESSAGE_OVERHEAD + carried);
}

void weft_credit_flush(struct weft_peer *peer);

WEFT_INLINE void weft_credit_return(struct weft_peer *peer, uint32_t cost)
{
	peer->owed += cost;
	if (unlikely(peer->owed >= peer->return_at))
		weft_credit_flush(peer);
}

/* Starts the accounts afresh, when a link comes or goes. */
void weft_credit_reset(struct weft_peer *peer);
/* Takes credit that the peer has handed back. */
int weft_credit_receive(struct weft_peer *peer, uint64_t amount);

/* Has @peer sent more than its credit allowed, if this message counts too? */
static inline bool weft_credit_exceeded(const struct weft_peer *peer, uint32_t cost)
{
	return peer->withheld + cost > peer->link->credit_max + peer->unpaid;
}

/* An unexpected eager message that cost its sender @cost starts or stops taking @bytes of memory.
 */
void weft_budget_charge(struct weft_peer *peer, size_t bytes, uint32_t cost);
void weft_budget_release(struct weft_peer *peer, size_t bytes, uint32_t cost);

void weft_budget_init(struct weft_endpoint *endpoint);
void weft_budget_set_share(struct weft_peer *peer, uint64_t bytes);

/* May a peer start a link that we have not asked for? If not, this is -ENOBUFS. */
int weft_budget_admit(struct weft_endpoint *endpoint);

/* Could @peer send @bytes more that match nothing, without being held back? */
bool weft_budget_has_room(const struct weft_peer *peer, size_t bytes);
/* For buffering: takes @bytes only if they fit. If not, weft_credit_relieve() has @peer retry. */
bool weft_budget_take(struct weft_peer *peer, size_t bytes);
void weft_budget_put(struct weft_endpoint *endpoint, size_t bytes);
void weft_credit_relieve(struct weft_endpoint *endpoint);

#endif
