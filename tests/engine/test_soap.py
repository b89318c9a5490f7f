import torch

from cloudtag.engine.soap import Soap


def create_optimiser(weight, rate):
    optimiser = Soap([weight], weight_decay=0)
    optimiser.param_groups[0]["lr"] = rate
    return optimiser


def test_it_solves_a_badly_conditioned_fit_far_sooner_than_adam():
    def measure_final_loss(create):
        torch.manual_seed(0)
        rotation = torch.linalg.qr(torch.randn(12, 12)).Q
        inputs = torch.randn(300, 12) * torch.logspace(0, -3, 12) @ rotation
        truth = torch.randn(4, 12)
        optimiser = create(weight := torch.nn.Parameter(torch.zeros(4, 12)))
        for step in range(300):
            optimiser.zero_grad()
            optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            (loss := (inputs @ (weight - truth).T).square().mean()).backward()
            optimiser.step()
        return loss.item()

    assert (
        measure_final_loss(lambda x: Soap([x], 0))
        < measure_final_loss(lambda x: torch.optim.Adam([x])) / 10
    )


def test_a_change_of_basis_causes_no_leap():
    torch.manual_seed(0)
    optimiser = create_optimiser(weight := torch.nn.Parameter(torch.zeros(6, 6)), 1)
    for step in range(130):
        before = weight.detach().clone()
        weight.grad = torch.zeros(6, 6)
        weight.grad[step // 30, step % 3] = 10.0 ** -(step % 7)
        optimiser.step()
        assert (weight - before).norm() <= 6.001
