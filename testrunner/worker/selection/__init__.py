"""Which of the collected tests are in the job, and what they are called."""
