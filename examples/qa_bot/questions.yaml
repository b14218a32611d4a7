- id: small-order
  topic: delivery
  question: What does delivery cost for a $30 order?
  reference: It costs $6.
- id: abroad
  topic: delivery
  question: Do you deliver to Iceland?
  reference: The policy does not say.
- id: late-return
  topic: returns
  question: Can I return an unused lamp after six weeks?
  reference: No, the limit is 30 days.
- id: gift-card
  topic: returns
  question: Can I return a gift card that I bought yesterday?
  reference: No, gift cards cannot be returned.
